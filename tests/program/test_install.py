"""The tree that `cmake --install` gives, after it has been moved."""

import os
import shutil

import pytest

import manual
import rig
import users_project

pytestmark = users_project.SHARED
LISTS = manual.code("install.md", "find_package")


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return users_project.installed_tree(tmp_path_factory)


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
def test_a_users_project_finds_it_and_trains(small_data, tmp_path, tmp_path_factory):
    source = manual.code("README.md", "int main")
    program = users_project.on_installed_tree(tmp_path_factory, LISTS, source)
    users_project.assert_trains(program, small_data, tmp_path)


@pytest.mark.slow
def test_the_collectives_link_alone(tmp_path_factory):
    lists = LISTS.replace("halay::halay", "halay::collectives")
    source = manual.code("collectives.md", "int main")
    program = users_project.on_installed_tree(tmp_path_factory, lists, source)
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
    # When halay offers nothing, the shell offers files.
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
    # This is the environment of an interactive job, in which starting MPI would be refused.
    env = {"PATH": f"{tree}/bin:{os.environ['PATH']}", "SLURM_STEP_NUM_TASKS": 2}
    for typed, offered in COMPLETIONS:
        line = [shell, "-c", SHELLS[shell], tree, *typed.split(" ")]
        assert rig.run(line, env=env).out.split() == offered, typed
