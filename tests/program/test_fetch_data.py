"""scripts/fetch-data, against a server on loopback."""

import gzip
import http.server
import os
import signal
import threading

import pytest

import manual
import rig
from idx_files import FASHION, TEST_IMAGES, TEST_LABELS, TRAIN_IMAGES, TRAIN_LABELS
from jobs import eventually

SCRIPT = rig.ROOT / "scripts/fetch-data"
NAMES = sorted(f"{name}.gz" for name in (TEST_IMAGES, TEST_LABELS, TRAIN_IMAGES, TRAIN_LABELS))
VICTIM = f"{TEST_LABELS}.gz"
DIRECT = {"no_proxy": "127.0.0.1"}


class Mirror(http.server.BaseHTTPRequestHandler):
    """Serves Fashion-MNIST. The server's `fault` affects one of the files."""

    def do_GET(self):
        name = self.path.removeprefix("/")
        self.server.requests.append(name)
        fault = self.server.fault if name == VICTIM else None
        if fault == "missing":
            return self.send_error(404)
        body = (FASHION / (name if name in NAMES else VICTIM)).read_bytes()
        body = {"other": gzip.compress(b"labels"), "page": b"<html>Sign in"}.get(fault, body)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:100] if fault in ("cut", "stall") else body)
        if fault == "stall":
            self.server.released.wait(rig.LIMIT_SECONDS)

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.requests, server.fault, server.released = [], None, threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.released.set()
        server.shutdown()


def line(mirror, folder, name="fashion-mnist"):
    return [SCRIPT, name, "--from", mirror.url, "--to", folder]


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_it_downloads_once_also_for_several_callers(mirror, tmp_path):
    callers = [rig.start(line(mirror, "my data"), DIRECT, cwd=tmp_path) for _ in range(3)]
    assert [rig.finish(caller).out for caller in callers] == [f"{tmp_path}/my data\n"] * 3
    assert sorted(mirror.requests) == names_in(tmp_path / "my data") == NAMES


def test_the_manuals_command_trains_on_it(mirror, tmp_path):
    fetch = " ".join(map(str, line(mirror, tmp_path / "data")))
    changes = {"scripts/fetch-data fashion-mnist": fetch, "--epochs 1": "--steps 1 --no-eval"}
    script = manual.code("data.md", "fetch-data", changes)
    log = manual.shell(script, tmp_path, DIRECT | {"PATH": rig.path_with_halay()}).log
    assert "60000 training and 10000 test samples" in log


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("missing", "cannot download"),
        ("cut", "cannot download"),
        ("other", "wrong checksum"),
        ("page", "wrong checksum"),
    ],
)
def test_a_failed_download_leaves_no_file_and_can_be_continued(fault, cause, mirror, tmp_path):
    mirror.fault = fault
    outcome = rig.run(line(mirror, tmp_path), env=DIRECT, status=1)
    assert cause in outcome.log
    assert outcome.out == ""
    assert set(names_in(tmp_path)) <= set(NAMES) - {VICTIM}
    mirror.fault = None
    rig.run(line(mirror, tmp_path), env=DIRECT)
    assert sorted(mirror.requests) == sorted([*NAMES, VICTIM])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_download_leaves_no_half_file(number, mirror, tmp_path):
    mirror.fault = "stall"
    process = rig.start(line(mirror, tmp_path), DIRECT, start_new_session=True)
    eventually(lambda: VICTIM in mirror.requests)
    os.killpg(process.pid, number)
    rig.finish(process)
    left = [name for name in names_in(tmp_path) if VICTIM in name]
    assert [name[0] for name in left] == (["."] if number == signal.SIGKILL else [])
    mirror.fault = None
    rig.run(line(mirror, tmp_path), env=DIRECT)
    assert names_in(tmp_path) == NAMES


@pytest.mark.parametrize("name", ["mnist", "cifar10"])
def test_each_set_has_its_own_checksums(name, mirror, tmp_path):
    assert "wrong checksum" in rig.run(line(mirror, tmp_path, name), env=DIRECT, status=1).log
    assert names_in(tmp_path) == []


def test_a_file_of_the_users_is_kept(mirror, tmp_path):
    (tmp_path / VICTIM).write_text("mine")
    assert "is not of fashion-mnist" in rig.run(line(mirror, tmp_path), env=DIRECT, status=2).log
    assert (tmp_path / VICTIM).read_text() == "mine"
    assert mirror.requests == []


def test_an_unknown_name_gets_the_known_ones():
    assert "mnist, fashion-mnist or cifar10" in rig.run([SCRIPT, "imagenet"], status=2).log
