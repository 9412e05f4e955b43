"""Where a fit keeps its run, and how it starts its ranks. The names are Horovod's."""

import contextlib
import fcntl
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


class Store:
    """A folder on the driver, which holds each run in `runs/RUN_ID`. Executors need not see it."""

    def __init__(self, prefix_path: str | os.PathLike[str]) -> None:
        path = os.fspath(prefix_path).removeprefix("file://")
        if "://" in path or path.startswith("dbfs:"):
            raise ValueError(f"a store is a folder of the driver, not {path}; give a mounted one")
        self.prefix_path = str(Path(path).absolute())

    @staticmethod
    def create(prefix_path: str | os.PathLike[str]) -> "Store":
        return Store(prefix_path)

    def __fspath__(self) -> str:
        return self.prefix_path

    def get_run_path(self, run_id: str) -> str:
        if run_id in ("", ".", "..") or "/" in run_id:
            raise ValueError(f"run_id names one folder, and cannot be {run_id!r}")
        return str(Path(self.prefix_path, "runs", run_id))


#: Horovod's class for a store on a local file system.
LocalStore = Store


@dataclass
class SparkBackend:
    """Has the options of `halay.spark.run`. Horovod's last three have no effect."""

    num_proc: int | None = None
    env: Mapping[str, str] | None = None
    start_timeout: float | None = None
    extra_mpi_args: str | Sequence[str] = ()
    stdout: Any = None
    stderr: Any = None
    prefix_output_with_timestamp: bool = False


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[Path]:
    """Makes a run's folder, and keeps a second fit out of it."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ValueError(f"another fit is using {folder}; give each its own run_id") from None
        except OSError:
            pass  # The file system has no locks.
        yield folder
    finally:
        os.close(descriptor)
