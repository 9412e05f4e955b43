"""Builds programs with <halay/torch.h> against the installed tree and today's libtorch."""

import gzip
import re
import shlex
import shutil

import pytest

import manual
import rig
import users_project
from idx_files import FASHION

pytestmark = [users_project.SHARED, pytest.mark.slow]
EXAMPLE = rig.EXAMPLES / "libtorch"
WARNINGS = "-Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -Werror"


def built(source, frameworks_python, tmp_path_factory):
    """Builds `source` as the example's train.cpp, with the manual's commands."""
    folder = tmp_path_factory.mktemp("libtorch")
    shutil.copy(EXAMPLE / "CMakeLists.txt", folder)
    shutil.copy(source, folder / "train.cpp")
    prefix = frameworks_python.parents[1]
    changes = {
        "$(python": f"$({shlex.quote(str(frameworks_python))}",
        "docs/examples/libtorch": ".",
        "$HOME/.local": f"{prefix};{users_project.installed_tree(tmp_path_factory)}",
        "mpirun": "# mpirun",
    }
    # halay's headers are given no shelter as system headers, so their warnings count too.
    env = {"CXXFLAGS": f"{WARNINGS} -I{rig.ROOT}/collectives/include"}
    if (prefix / "conda-meta").exists():
        env["LDFLAGS"] = f"-L{prefix}/lib -Wl,-rpath,{prefix}/lib"
    manual.shell(manual.code("libtorch.md", "cmake", changes), folder, env)
    return folder / "build-example/train"


def test_the_example_gives_the_one_rank_answer(frameworks_python, tmp_path_factory, tmp_path):
    program = built(EXAMPLE / "train.cpp", frameworks_python, tmp_path_factory)
    for name in "train-images-idx3-ubyte", "train-labels-idx1-ubyte":
        (tmp_path / name).write_bytes(gzip.decompress((FASHION / f"{name}.gz").read_bytes()))

    def losses_on(ranks):
        out = rig.run([program, tmp_path, tmp_path / f"{ranks}.pt"], ranks).out
        return list(map(float, re.findall(r"loss (.*)", out)))

    alone, together = losses_on(1), losses_on(3)
    assert len(alone) == 5
    assert together == pytest.approx(alone, rel=1e-4)
    assert (tmp_path / "3.pt").exists()


@pytest.fixture(scope="module")
def checks(frameworks_python, tmp_path_factory):
    source = rig.ROOT / "tests/front_ends/libtorch/checks.cpp"
    return built(source, frameworks_python, tmp_path_factory)


@pytest.mark.front_ends
@pytest.mark.parametrize("name", ["loops", "overlap", "broadcasts", "sampler", "drop_last"])
def test_each_part(name, checks):
    rig.run([checks, name], ranks=3)


@pytest.mark.front_ends
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("mismatch", r"rank 0 on .* 8.* rank 2 on .* 12"),
        ("miss", "has reached none of the optimizer"),
        ("freeze", "no answer from rank 1 on"),
    ],
)
def test_a_fault_is_named(fault, message, checks):
    outcome = rig.finish(rig.start([*rig.launcher(3), checks, fault]))
    assert outcome.status != 0
    assert re.search(message, outcome.log), outcome.log
