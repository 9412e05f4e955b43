"""Keeps a copy of rank 0's state folder on the driver, so that checkpoints outlive any executor.

Spark carries nothing from a running task to its driver, so the files travel on a connection of
their own. A restarted rank 0 gets them back, on whichever host it lands.
"""

import contextlib
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from halay._connections import LINK_ERRORS, Link, Server, connect

_CHUNK_BYTES = 1 << 20
_POLL_SECONDS = 0.1
_RETRY_SECONDS = 10
_UNFINISHED = ".partial"
#: A file's inode, and its time of change in nanoseconds.
_Listing = dict[str, tuple[int, int]]


def _list(folder: Path) -> _Listing:
    listing = {}
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with contextlib.suppress(FileNotFoundError):
                if _UNFINISHED not in path.name and path.name != ".lock":
                    status = path.stat()
                    listing[str(path.relative_to(folder))] = status.st_ino, status.st_mtime_ns
    return listing


def _inodes(listing: _Listing) -> dict[str, int]:
    return {name: inode for name, (inode, _) in listing.items()}


@contextlib.contextmanager
def _snapshot(folder: Path) -> Iterator[tuple[_Listing, dict[str, BinaryIO]]]:
    """Opens the files that the folder held at one instant, as a crash would have left them."""
    for _ in range(1000):
        with contextlib.ExitStack() as stack:
            listing = _list(folder)
            try:
                files: dict[str, BinaryIO] = {
                    name: stack.enter_context((folder / name).open("rb")) for name in listing
                }
            except FileNotFoundError:
                continue
            if _inodes(_list(folder)) == _inodes(listing):
                yield listing, files
                return
    raise OSError(f"{folder} changes too fast to be copied")


def _send(link: Link, folder: Path, earlier: _Listing) -> _Listing:
    """Sends what has changed since `earlier`, oldest first, and returns once it has been stored."""
    with _snapshot(folder) as (listing, files):
        changed = [name for name in listing if listing[name] != earlier.get(name)]
        changed.sort(key=lambda name: listing[name][1])
        link.send((changed, sorted(set(earlier) - set(listing))))
        for name in changed:
            while chunk := files[name].read(_CHUNK_BYTES):
                link.send_bytes(chunk)
            link.send_bytes(b"")
    if failure := link.recv():
        raise OSError(failure)
    return listing


def _receive(link: Link, folder: Path, guard: contextlib.AbstractContextManager[object]) -> None:
    """Changes the folder only once all files have arrived, and only within `guard`."""
    changed, removed = link.recv()
    with tempfile.TemporaryDirectory(_UNFINISHED, ".", folder) as scratch:
        arrived = {name: Path(scratch, f"{at}{_UNFINISHED}") for at, name in enumerate(changed)}
        for path in arrived.values():
            with path.open("wb") as file:
                file.writelines(iter(link.recv_bytes, b""))
                file.flush()
                os.fsync(file.fileno())
        with guard:
            for name, path in arrived.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                path.replace(folder / name)
            for name in removed:
                (folder / name).unlink(missing_ok=True)
    link.send("")


@dataclass(frozen=True)
class Ticket:
    """Tells one launch's rank 0 where the driver's copy is."""

    host: str
    port: int
    key: str
    launch: int
    #: If this is false, the task starts with an empty folder, and connects only once it has files.
    restores: bool


class DriversCopy:
    """Receives rank 0's files into `folder`, and hands them to the next launch."""

    def __init__(self, folder: Path, bind_address: str, host: str) -> None:
        self._folder, self._host = folder, host
        for scratch in folder.glob(f".*{_UNFINISHED}/"):  # A driver that was killed has left it.
            shutil.rmtree(scratch, ignore_errors=True)
        self._launch = 0
        self._lock = threading.Lock()
        self._server = Server(bind_address, self._serve)

    def close(self) -> None:
        self._server.close()
        with self._lock:
            self._launch += 1

    def next_ticket(self, must_connect: bool) -> Ticket:
        """From now on, a task of an earlier launch can change nothing."""
        with self._lock:
            self._launch += 1
            restores = must_connect or bool(_list(self._folder))
            return Ticket(self._host, self._server.port, self._server.key, self._launch, restores)

    @contextlib.contextmanager
    def _while_current(self, launch: int) -> Iterator[None]:
        with self._lock:
            if launch != self._launch:
                raise OSError("a later launch has begun")
            yield

    def _serve(self, link: Link) -> None:
        launch, restores = link.recv()
        if restores:
            _send(link, self._folder, {})
            return
        try:
            _receive(link, self._folder, self._while_current(launch))
        except OSError as error:
            link.send(str(error))


class Uploader:
    """Restores a task's folder, and then sends its changes whenever a file is added or replaced."""

    def __init__(self, folder: Path, ticket: Ticket) -> None:
        #: Why the last attempt failed, if it did.
        self.failure = ""
        self._folder, self._ticket = folder, ticket
        if ticket.restores:
            try:
                with self._connect(restores=True) as link:
                    _receive(link, folder, contextlib.nullcontext())
            except LINK_ERRORS as error:
                raise ConnectionError(self._describe("fetch checkpoints from", error)) from None
        self._sent = _list(folder)
        self._is_closing = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._is_closing.set()
        self._thread.join()
        if _list(self._folder) != self._sent:
            self._upload()

    def _connect(self, restores: bool) -> Link:
        link = connect(self._ticket.host, self._ticket.port, self._ticket.key)
        link.send((self._ticket.launch, restores))
        return link

    def _describe(self, action: str, error: Exception) -> str:
        return f"cannot {action} the driver at {self._ticket.host}:{self._ticket.port}: {error!r}"

    def _watch(self) -> None:
        while not self._is_closing.wait(_RETRY_SECONDS if self.failure else _POLL_SECONDS):
            changed = {name for name, _ in _list(self._folder).items() ^ self._sent.items()}
            # Logs grow at every step, so they wait for the next checkpoint.
            if any(not (name.endswith(".jsonl") or "tfevents" in name) for name in changed):
                self._upload()

    def _upload(self) -> None:
        try:
            with self._connect(restores=False) as link:
                self._sent, self.failure = _send(link, self._folder, self._sent), ""
        except LINK_ERRORS as error:
            self.failure = self._describe("copy checkpoints to", error)
            print(f"halay: {self.failure}", file=sys.stderr, flush=True)
