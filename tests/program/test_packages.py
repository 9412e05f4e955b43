"""Tests each way of installing halay. Each test builds the last commit from scratch."""

import os
import re
import shutil
import sys

import pytest

import manual
import rig
import users_project

pytestmark = [pytest.mark.packages, pytest.mark.slow, pytest.mark.xdist_group("packages")]
DEBIAN_ROOT = rig.ROOT / "tests/program/scripts/debian_root.sh"
HOURS = 2 * 3600
TRAIN = "halay run -np 2 -- halay train --model mnist-cnn --data data --out run --steps 3"
IMPORT = "import halay.numpy as hvd; hvd.init(); assert hvd.allgather_object(0) == [0, 0]"


def clone(folder):
    rig.run(["git", "clone", "--quiet", rig.ROOT, folder])
    return folder


def commit():
    return rig.run(["git", "-C", rig.ROOT, "rev-parse", "HEAD"]).out.strip()


@pytest.fixture(scope="module")
def bootstrapped(tmp_path_factory):
    if os.geteuid() != 0 or not shutil.which("debootstrap"):
        pytest.skip("needs root and debootstrap")
    root = tmp_path_factory.mktemp("debian") / "root"
    rig.run([DEBIAN_ROOT, "make", root], limit=HOURS)
    return root


@pytest.fixture
def debian(bootstrapped, tiny_data, tmp_path):
    """Returns a function that runs a script in a new Debian chroot, in /home/user.

    That folder holds a checkout and some data.
    """
    root = tmp_path / "root"
    rig.run(["cp", "-a", bootstrapped, root])
    home = root / "home/user"
    clone(home / "halay")
    shutil.copytree(tiny_data, home / "data")

    def run(script, user="user"):
        rig.run(["chroot", root, "chown", "-R", "user:", "/home/user"])
        return rig.run([DEBIAN_ROOT, "run", root, user, f"cd /home/user; {script}"], limit=HOURS)

    run.home = home
    return run


def test_the_readmes_two_commands_and_then_an_installation(debian):
    outcome = debian("cd halay; " + manual.code("README.md", "scripts/quickstart"))
    assert rig.metrics(debian.home / "halay/runs/quickstart", "eval")[0]["accuracy"] > 0.8
    assert re.search(r"\d+ passed", outcome.out)
    install = manual.code("install.md", "~/.local")
    debian(f"cd halay; {install} cd; rm -rf halay; {TRAIN}")
    assert len(rig.losses(debian.home / "run")) == 3


def test_the_deb_in_a_clean_root(debian):
    changes = {"build/CPack": f"{rig.BUILD}/CPack"}
    pack, install = manual.code("install.md", "cpack", changes).splitlines()
    manual.shell(pack, debian.home)
    debian(f"rm -rf halay; {install} --no-install-recommends; {TRAIN}")
    assert len(rig.losses(debian.home / "run")) == 3
    assert (debian.home / "../../usr/include/halay/halay.h").exists()


def test_the_dockerfiles_command_in_a_clean_root(debian):
    (command,) = re.findall("^RUN (.*)$", (rig.ROOT / "Dockerfile").read_text(), re.MULTILINE)
    debian(f"mv halay /tmp/halay; {command}", user="root")
    debian(TRAIN)
    assert len(rig.losses(debian.home / "run")) == 3


def assert_package_trains(env, tiny_data):
    path = {"PATH": f"{env}/bin:{os.environ['PATH']}", "PYTHONPATH": None}
    manual.shell(f"{TRAIN}; halay run -np 2 -- python -c '{IMPORT}'", tiny_data.parent, path)
    assert len(rig.losses(tiny_data.parent / "run")) == 3
    example = manual.code("python.md", "halay.train")
    outcome = rig.run([env / "bin/python", "-c", example], env=path, cwd=tiny_data.parent)
    assert float(outcome.out) > 0.95


def test_the_wheel(tiny_data, tmp_path):
    checkout = clone(tmp_path / "checkout")
    script = manual.code("install.md", "pip install", {"install .": "wheel --no-deps . -w .."})
    manual.shell(script.replace("python3", sys.executable), checkout, limit=HOURS)
    shutil.rmtree(checkout)
    manual.shell(f"{sys.executable} -m venv env; env/bin/pip install halay-*.whl", tmp_path)
    assert_package_trains(tmp_path / "env", tiny_data)


def test_pip_from_git(tiny_data, tmp_path):
    url = f"git+file://{rig.ROOT}@{commit()}"
    manual.shell(f"{sys.executable} -m venv env; env/bin/pip install {url}", tmp_path, limit=HOURS)
    assert_package_trains(tmp_path / "env", tiny_data)


def test_a_users_project_fetches_it_from_git(small_data, tmp_path):
    changes = {"<repository>": f"file://{rig.ROOT}", "GIT_TAG main": f"GIT_TAG {commit()}"}
    fetch = manual.code("install.md", "FetchContent", changes)
    lists = manual.code("install.md", "find_package", {"find_package(halay 0.1 REQUIRED)": fetch})
    program = users_project.build(tmp_path / "mine", lists, manual.code("README.md", "int main"))
    users_project.assert_trains(program, small_data, tmp_path)
