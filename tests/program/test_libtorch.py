"""Builds programs with <halay/torch.h> against the installed tree and today's libtorch."""

import gzip
import re
import shutil

import pytest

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
    asked = "import torch; print(torch.utils.cmake_prefix_path)"
    torch = rig.run([frameworks_python, "-c", asked]).out.strip()
    prefix = frameworks_python.parents[1]
    tree = users_project.installed_tree(tmp_path_factory)
    options = [f"-DCMAKE_PREFIX_PATH={torch};{prefix};{tree}"]
    # halay's headers are given no shelter as system headers, so their warnings count too.
    options += [f"-DCMAKE_CXX_FLAGS={WARNINGS} -I{rig.ROOT}/collectives/include"]
    if (prefix / "conda-meta").exists():
        options += [f"-DCMAKE_EXE_LINKER_FLAGS=-L{prefix}/lib"]
    rig.run(["cmake", "-S", folder, "-B", folder / "build", "-G", "Ninja", *options])
    rig.run(["cmake", "--build", folder / "build"])
    return folder / "build/train"


def test_the_example_gives_the_one_rank_answer(frameworks_python, tmp_path_factory, tmp_path):
    program = built(EXAMPLE / "train.cpp", frameworks_python, tmp_path_factory)
    for name in "train-images-idx3-ubyte", "train-labels-idx1-ubyte":
        (tmp_path / name).write_bytes(gzip.decompress((FASHION / f"{name}.gz").read_bytes()))
    alone, together = (
        list(map(float, re.findall(r"loss (.*)", rig.run(command, ranks).out)))
        for ranks, command in [(None, [program, tmp_path, tmp_path / "one.pt"]), (3, [program, tmp_path, tmp_path / "three.pt"])]
    )
    assert len(alone) == 5
    assert together == pytest.approx(alone, rel=1e-4)
    assert (tmp_path / "three.pt").exists()


@pytest.fixture(scope="module")
def checks(frameworks_python, tmp_path_factory):
    source = rig.ROOT / "tests/front_ends/libtorch/checks.cpp"
    return built(source, frameworks_python, tmp_path_factory)


@pytest.mark.front_ends
@pytest.mark.parametrize("name", ["loops", "overlap", "broadcasts", "sampler"])
def test_each_part(name, checks):
    rig.run([checks, name], ranks=3)


@pytest.mark.front_ends
@pytest.mark.parametrize(
    ("fault", "message"),
    [("mismatch", r"rank 0 on .* 8.* rank 2 on .* 12"), ("freeze", r"rank 1 on \S+ (has|does|is)")],
)
def test_a_fault_names_the_rank(fault, message, checks):
    outcome = rig.finish(rig.start([*rig.launcher(3), checks, fault]))
    assert outcome.status != 0
    assert re.search(message, outcome.log), outcome.log
