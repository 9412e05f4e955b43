import functools
import os
import sys
from pathlib import Path

import pytest

pytest.register_assert_rewrite(
    "deployed", "hugging_face", "jobs", "manual", "probe", "rig", "users_project"
)

import hugging_face  # noqa: E402
import jobs  # noqa: E402
import rig  # noqa: E402
from idx_files import write_fashion  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--cluster", action="store_true", help="run the tests that need root")
    parser.addoption("--front-ends", action="store_true", help="run the front ends' long tests")
    parser.addoption("--packages", action="store_true", help="run those that build halay anew")
    parser.addoption("--pretrained", action="store_true", help="run those that train large models")


def pytest_runtest_setup(item):
    for flag in ("--cluster", "--front-ends", "--packages", "--pretrained"):
        if item.get_closest_marker(flag[2:].replace("-", "_")) and not item.config.getoption(flag):
            pytest.skip(f"runs under scripts/test {flag}")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def tiny_data(tmp_path):
    """Writes 50 training and 11 test images of 7x7 pixels, which the test may change."""
    return write_fashion(tmp_path / "data", train=50, test=11, stride=4)


@pytest.fixture(scope="session")
def small_data(tmp_path_factory):
    """62 training and 101 test images of full size."""
    return write_fashion(tmp_path_factory.mktemp("small"), train=62, test=101)


@pytest.fixture(scope="session")
def unbroken_run(tmp_path_factory):
    """Trains with `jobs.SETTINGS` on 3 ranks without a stop. Returns the data and run folders."""
    folder = tmp_path_factory.mktemp("unbroken")
    data = write_fashion(folder / "data", train=400, test=11, stride=2)
    rig.run(jobs.train_line(data, folder / "run"), ranks=3)
    return data, folder / "run"


@pytest.fixture(scope="session")
def frameworks_python():
    """A Python that has what tests/requirements-frameworks.txt lists, and today's PyTorch."""
    if named := os.environ.get("HALAY_FRAMEWORKS_PYTHON"):
        return Path(named)
    prefix = rig.ROOT / Path(sys.prefix).name.replace(".venv", ".venv-frameworks")
    if not (prefix / "installed.txt").exists():
        pytest.skip("needs scripts/setup --frameworks, or HALAY_FRAMEWORKS_PYTHON")
    return prefix / "bin" / "python"


@pytest.fixture(scope="session")
def transformers_oracle(frameworks_python):
    oracle = hugging_face.Oracle(frameworks_python)
    yield oracle
    oracle.process.communicate(timeout=rig.LIMIT_SECONDS)


@pytest.fixture(scope="session")
def hub_model():
    """Returns a function that gives the folder of a model on the hub, or skips the test."""
    hub = pytest.importorskip("huggingface_hub")
    wanted = ["config.json", "*_config.json", "special_tokens_map.json", "tokenizer.json"]

    @functools.cache
    def folder_of(name, weights=True):
        patterns = wanted + ["model*.safetensors*"] * weights
        try:
            return Path(hub.snapshot_download(name, allow_patterns=patterns))
        except OSError as error:
            pytest.skip(f"cannot download {name}: {error}")

    return folder_of
