"""The process that runs one rank. It exchanges files with its Spark task in the task's folder."""

import ctypes
import itertools
import os
import pickle
import signal
import socket
import sys
import time
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

GPUS_VARIABLE = "HALAY_SPARK_GPUS"
_ROWS_AT_ONCE = 256
_PR_SET_PDEATHSIG = 1


@dataclass
class RankReport:
    """The outcome of one rank, which its task returns to the driver."""

    rank: int
    host: str
    #: The pickled result, or the pickled exception if `traceback` is set. It is None if the rank
    #: died before it wrote either.
    content: bytes | None = None
    traceback: str = ""
    # Whether the error came from a collective, so that another rank probably failed first.
    is_secondary: bool = False
    time: float = 0.0
    #: The last output of mpirun or of its daemon, if that process failed.
    launcher_log: str = ""


class Partition:
    """One rank's rows. They are stored on its host's disk, and can be read any number of times."""

    def __init__(self, path: Path, rows: int) -> None:
        self._path = path
        self._rows = rows

    @classmethod
    def _write(cls, path: Path, rows: Iterable[Any]) -> "Partition":
        count, remaining = 0, iter(rows)
        with path.open("wb") as file:
            while batch := list(itertools.islice(remaining, _ROWS_AT_ONCE)):
                cloudpickle.dump(batch, file)
                count += len(batch)
        return cls(path, count)

    def __len__(self) -> int:
        return self._rows

    def __iter__(self) -> Iterator[Any]:
        with self._path.open("rb") as file:
            while file.peek(1):
                yield from pickle.load(file)


def get_available_devices() -> list[str]:
    """Returns the addresses of the GPUs that Spark assigned to the calling rank's task."""
    return os.environ.get(GPUS_VARIABLE, "").split()


def _write_report(folder: Path, report: RankReport) -> None:
    (folder / "partial").write_bytes(pickle.dumps(report))
    (folder / "partial").replace(folder / "report")


def main() -> None:
    # The rank must die with MPI's daemon, which cannot end its ranks after a SIGKILL.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    folder = Path(sys.argv[1])
    report = RankReport(int(sys.argv[2]), socket.gethostname())
    try:
        call, first_arguments = pickle.loads((folder / "call").read_bytes())
        function, arguments, options = pickle.loads(call)
        report.content = cloudpickle.dumps(function(*first_arguments, *arguments, **options))
    except BaseException as error:
        report.traceback, report.time = traceback.format_exc(), time.time()
        report.is_secondary = type(error).__name__ == "HorovodInternalError"
        try:
            report.content = cloudpickle.dumps(error)
        except Exception:
            report.content = b""
        _write_report(folder, report)
        sys.stdout.flush()
        os._exit(1)  # This skips the wait for the other ranks, which mpirun now ends.
    _write_report(folder, report)
