"""The process that runs one rank. It exchanges files with its Spark task in the task's folder."""

import ctypes
import os
import pickle
import signal
import socket
import sys
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

import cloudpickle

from halay.spark._shared_values import accumulated

GPUS_VARIABLE = "HALAY_SPARK_GPUS"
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
    has_started: bool = False
    accumulated: bytes = b""
    #: Why rank 0's checkpoints have not reached the driver, if they have not.
    copy_failure: str = ""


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
    report = RankReport(int(sys.argv[2]), socket.gethostname(), has_started=True)
    _write_report(folder, report)
    try:
        call, first_arguments, shared_values = pickle.loads((folder / "call").read_bytes())
        shared_values.install()
        function, arguments, options = pickle.loads(call)
        report.content = cloudpickle.dumps(function(*first_arguments, *arguments, **options))
        report.accumulated = accumulated()
    except BaseException as error:
        if isinstance(error, SystemExit) and error.code == os.EX_TEMPFAIL:
            os._exit(os.EX_TEMPFAIL)  # A signal has stopped the rank, which asks to be run again.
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
