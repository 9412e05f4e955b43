"""A user's CMake project, made of what the manual shows."""

import pytest

import rig

# Tests with this mark run in one process, where they share an installed tree and its programs.
SHARED = pytest.mark.xdist_group("install")
_programs = {}


def installed_tree(tmp_path_factory):
    """Installs the build once, moves the tree, and returns its new place."""
    tree = tmp_path_factory.getbasetemp() / "moved tree"
    if not tree.exists():
        first = tmp_path_factory.mktemp("install")
        rig.run(["cmake", "--install", rig.BUILD, "--prefix", first])
        first.rename(tree)
    return tree


def on_installed_tree(tmp_path_factory, lists, source):
    """Builds a project against the installed tree and returns its program, which is cached."""
    if (lists, source) not in _programs:
        folder = tmp_path_factory.mktemp("project") / "mine"
        prefix = f"-DCMAKE_PREFIX_PATH={installed_tree(tmp_path_factory)}"
        _programs[lists, source] = build(folder, lists, source, prefix, "-DCMAKE_CXX_FLAGS=-O0")
    return _programs[lists, source]


def build(folder, lists, source, *options):
    """Builds a project from the texts of its CMakeLists.txt and main.cpp. Returns the program."""
    folder.mkdir()
    (folder / "CMakeLists.txt").write_text(lists)
    (folder / "main.cpp").write_text(source)
    rig.run(["cmake", "-S", folder, "-B", folder / "build", "-G", "Ninja", *options])
    rig.run(["cmake", "--build", folder / "build", "--target", "mine", "-j", 2], limit=3600)
    return folder / "build/mine"


def assert_trains(program, data, folder):
    """Checks that the README's program on 3 ranks reaches the loss of `halay train` on one."""
    rig.run([program, data], ranks=3, cwd=folder)
    own = folder / "own"
    settings = {"optimizer": "adam", "lr": 1e-3, "global_batch": 128, "warmup_steps": 0}
    rig.train(data=data, out=own, epochs=1, **settings)
    scored = rig.halay("eval", weights=folder / "run/model.safetensors", data=data, json=True)
    assert abs(scored.json()["loss"] - rig.metrics(own, "eval")[0]["loss"]) < 1e-3
