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
    assert "5 passed, 0 failed, 2 skipped" in report
    assert "| mnist-cnn |" in report
