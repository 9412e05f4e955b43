import re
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
    output = rig.run([tmp_path / "gpu-check/run", "cpu"], env=environment, cwd="/").out
    # The check of torch.distributed is skipped on an old PyTorch.
    passed = 21 if "passed   distributed" in output else 20
    assert f"{passed} passed, 0 failed, {30 - passed} skipped" in output
    report = (tmp_path / "gpu-check/logs/report.md").read_text()
    assert len(re.findall(r"\| passed \| \d+ \|", report)) == passed
    assert re.search(r"- commit: \w+.*- Python 3.*\| mnist-cnn \|", report, re.DOTALL)
    assert re.search(r"mnist-cnn runs at [\d.]+ times", report)


MOCKS = {
    "nvidia-smi": "echo GPU 0: Mock",
    "mpirun": 'shift 5; OMPI_COMM_WORLD_RANK=0 exec "$@"',
    "halay": """[ "$1" = doctor ] && exit
        case "$*" in *1000000*) echo "error: no answer from rank ${BLAMED:-1} on a"; exit 1; esac
        while [ "$1" != --out ]; do shift; done; mkdir -p "$2"; echo >"$2/model.safetensors"
        echo '{"loss":1,' >"$2/metrics.jsonl"; echo travel through NCCL, travel as bfloat16""",
}


def run_on_mocks(folder, mocks, *parts, status=0, **variables):
    for name in "run", "parts.sh", "report.sh":
        shutil.copy(rig.ROOT / "scripts/gpu-bundle" / name, folder)
    (folder / "build.txt").write_text("commit: abc123\n")
    (folder / "bin").mkdir(exist_ok=True)
    for name, text in (MOCKS | mocks).items():
        (folder / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / "bin" / name).chmod(0o755)
    return rig.run([folder / "run", "cuda", *parts], env={"OUT": None} | variables, status=status)


@pytest.mark.parametrize(
    ("under_nccl", "summary", "status"),
    [
        ("echo travel through NCCL", "14 passed, 0 failed, 0 skipped", 0),
        ("echo travel through NCCL; exit 1", "13 passed, 1 failed, 0 skipped", 1),
        ("exit 1", "3 passed, 0 failed, 1 skipped", 0),
    ],
)
def test_only_an_nccl_that_never_starts_is_a_skip(under_nccl, summary, status, tmp_path):
    mocks = {"gpu_collectives": f'[ -z "$NCCL_HOSTID" ] && exit; {under_nccl}'}
    assert summary in run_on_mocks(tmp_path, mocks, "ranks", status=status).out


def test_an_error_that_blames_a_healthy_rank_fails_the_check(tmp_path):
    mocks = {"gpu_collectives": "echo travel through NCCL"}
    output = run_on_mocks(tmp_path, mocks, "ranks", status=1, BLAMED=0).out
    assert re.findall(r"FAILED +(\S+)", output) == ["frozen-rank", "frozen-rank-in-nccl"]


@pytest.mark.parametrize(
    "fault", ["echo cuda:0 goes on without CUDA graphs", 'echo "$2" >"$2/model.safetensors"']
)
def test_steps_that_were_not_captured_or_that_differ_fail_the_check(fault, tmp_path):
    mocks = {"gpu_collectives": "echo travel through NCCL", "halay": f"{MOCKS['halay']}; {fault}"}
    output = run_on_mocks(tmp_path, mocks, "ranks", status=1).out
    assert re.findall(r"FAILED +(\S+)", output) == ["graphs-through-nccl"]


@pytest.mark.parametrize(
    ("ratio", "verdict"),
    [("0.90", "is below the reach"), ("1.10", "meets the reach"), ("1.30", "meets the aim")],
)
def test_speeds_are_judged_against_the_reach_and_the_aim(ratio, verdict, tmp_path):
    row = f"| resnet50 | 900.0 | 1000.0 | {ratio} (0.5 to 2.0) | 1 | 1 | 2.11 |"
    mocks = {"python3": f'case "$*" in *--compile*) echo "{row}"; esac'}
    run_on_mocks(tmp_path, mocks, "speed-resnet50", PYTHON=None)
    report = (tmp_path / "logs/report.md").read_text()
    assert f"resnet50 runs at {ratio} times the speed of PyTorch, which {verdict}" in report


def test_one_report_has_all_runs_and_their_failures_but_nothing_private(tmp_path):
    private = {"HOME": tmp_path / "someone", "SOME_TOKEN": "a secret"}
    noisy = 'echo "wrong on $(uname -n) in $HOME/file"; [ "$1" != cuda-bf16 ]'
    run_on_mocks(tmp_path, {"conformance": noisy}, "ops", status=1, **private)
    run_on_mocks(tmp_path, {"model_conformance": "echo agrees: all"}, "models", **private)
    report = (tmp_path / "logs/report.md").read_text()
    assert re.findall(r"^\| \w+ \| (\S+) \| (.*) \| \d+ \|$", report, re.MULTILINE) == [
        ("conformance", "passed"),
        ("conformance-tf32", "passed"),
        ("conformance-bf16", "FAILED: status 1"),
        ("models", "passed"),
    ]
    assert "- part ops: abc123 on cuda" in report
    assert "    agrees: all" in report
    assert report.endswith("### conformance-bf16\n\n    wrong on HOST in ~/file\n")
    assert not re.search("secret|someone", report)


def test_a_part_ends_at_its_time_limit_and_the_next_still_runs(tmp_path):
    mocks = {"conformance": "exec sleep 60", "model_conformance": "true"}
    outcome = run_on_mocks(tmp_path, mocks, "ops", "models", status=1, PART_SECONDS=2)
    assert "1 passed, 3 failed" in outcome.out
    assert (tmp_path / "logs/report.md").read_text().count("FAILED: out of time") == 3


def test_an_unknown_part_is_refused_before_anything_runs(tmp_path):
    assert "no part spead" in run_on_mocks(tmp_path, {}, "ops", "spead", status=2).log
    assert not (tmp_path / "logs").exists()
