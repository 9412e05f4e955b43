"""The tree that `cmake --install` gives, after it has been moved."""

import os
import shutil

import pytest

import manual
import rig
import users_project

pytestmark = pytest.mark.xdist_group("install")
LISTS = manual.code("install.md", "find_package")


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    rig.run(["cmake", "--install", rig.BUILD, "--prefix", folder / "first"])
    return (folder / "first").rename(folder / "moved tree")


def test_it_trains_on_its_own_libraries(tree, tiny_data, out):
    assert str(rig.BUILD) not in rig.run(["ldd", tree / "bin/halay", *tree.glob("lib*/*.so")]).out
    assert not any(str(rig.BUILD) in path.read_text() for path in tree.rglob("*.cmake"))
    line = ["train", *rig.flags(model="mnist-cnn", data=tiny_data, steps=2)]
    rig.run([tree / "bin/halay", *line, "--out", out], ranks=2, cwd=out.parent)
    rig.halay(*line, out=out.with_name("built"), ranks=2)
    assert rig.losses(out) == rig.losses(out.with_name("built"))


def test_it_has_the_modules_that_were_built(tree):
    modules = {path.name for path in rig.BUILD.glob("lib/*.so") if not path.is_symlink()}
    assert {path.name for path in tree.glob("lib*/*.so") if not path.is_symlink()} == modules


@pytest.mark.slow
def test_a_users_project_finds_it_and_trains(tree, small_data, tmp_path):
    source = manual.code("README.md", "int main")
    program = users_project.build(tmp_path / "mine", LISTS, source, f"-DCMAKE_PREFIX_PATH={tree}")
    users_project.assert_trains(program, small_data, tmp_path)


@pytest.mark.slow
def test_the_collectives_link_alone(tree, tmp_path):
    lists = LISTS.replace("halay::halay", "halay::collectives")
    source = manual.code("collectives.md", "int main")
    program = users_project.build(tmp_path / "mine", lists, source, f"-DCMAKE_PREFIX_PATH={tree}")
    assert rig.run([program], ranks=3).out == "1\n"
    assert "dnnl" not in rig.run(["ldd", program]).out


COMPLETIONS = [
    ("tr", ["train"]),
    ("bench ", ["allreduce", "train"]),
    ("bench train --ste", ["--steps"]),
    ("train --no-eval --optimizer ada", ["adam", "adamw"]),
    ("train --model cifar", ["cifar-cnn", "cifar-vgg"]),
    ("train --model = mn", ["mnist-cnn"]),
    ("run -np 2 -- halay tr", ["train"]),
    ("report -", ["--help", "--out"]),
    # The shell then offers files.
    ("train --data ", []),
    ("report ", []),
    ("run -np ", []),
    ("run -np 2 -- ", []),
    ("nonsense ", []),
]
SHELLS = {
    "bash": """source "$0/share/bash-completion/completions/halay"
        COMP_WORDS=(halay "$@") COMP_CWORD=$#; _halay halay; echo "${COMPREPLY[@]}" """,
    "zsh": """fpath=("$0/share/zsh/site-functions"); autoload _halay
        compadd() { print -r -- ${(P)2} }; _files() { }
        words=(halay "$@") CURRENT=$#words; _halay""",
}


@pytest.mark.parametrize("shell", SHELLS)
def test_completion(shell, tree):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is missing")
    # As in an interactive job, where starting MPI would be refused.
    env = {"PATH": f"{tree}/bin:{os.environ['PATH']}", "SLURM_STEP_NUM_TASKS": 2}
    for typed, offered in COMPLETIONS:
        line = [shell, "-c", SHELLS[shell], tree, *typed.split(" ")]
        assert rig.run(line, env=env).out.split() == offered, typed
