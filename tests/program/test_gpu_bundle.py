import shutil
import sys
import tarfile

import pytest

import rig


@pytest.mark.slow
def test_the_bundle_runs_on_the_cpu_outside_the_checkout(tmp_path):
    rig.require_debians_libraries("the bundle")
    rig.run([rig.ROOT / "scripts/gpu-check", "pack"])
    bundle = rig.BUILD / "gpu-check.tar.gz"
    assert bundle.stat().st_size < 50e6
    with tarfile.open(bundle) as archive:
        archive.extractall(tmp_path)

    environment = {"PYTHON": sys.executable, "OUT": None}
    report = rig.run([tmp_path / "gpu-check/run", "cpu"], env=environment, cwd="/").out
    assert "12 passed, 0 failed, 2 skipped" in report
    assert "| mnist-cnn |" in report


MOCKS = {
    "nvidia-smi": "echo GPU 0: Mock",
    "mpirun": 'shift 5; OMPI_COMM_WORLD_RANK=0 exec "$@"',
    "halay": """while [ "$1" != --out ]; do shift; done; mkdir -p "$2"
        echo '{"loss":1,' >"$2/metrics.jsonl"; echo travel through NCCL""",
}


@pytest.mark.parametrize(
    ("under_nccl", "summary", "status"),
    [
        ("echo travel through NCCL", "6 passed, 0 failed, 0 skipped", 0),
        ("echo travel through NCCL; exit 1", "5 passed, 1 failed, 0 skipped", 1),
        ("exit 1", "2 passed, 0 failed, 1 skipped", 0),
    ],
)
def test_only_an_nccl_that_never_starts_is_a_skip(under_nccl, summary, status, tmp_path):
    shutil.copy(rig.ROOT / "scripts/gpu-bundle/run", tmp_path)
    (tmp_path / "commit").touch()
    (tmp_path / "bin").mkdir()
    mocks = MOCKS | {"gpu_collectives": f'[ -z "$NCCL_HOSTID" ] && exit; {under_nccl}'}
    for name, text in mocks.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    line = [tmp_path / "run", "cuda", "ranks"]
    assert summary in rig.run(line, env={"OUT": None}, status=status).out
