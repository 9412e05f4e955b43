"""Runs a barrier stage from the driver, and runs it again if a rank or a task is lost."""

import contextlib
import dataclasses
import functools
import pickle
import re
import shlex
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import cloudpickle
from py4j.protocol import Py4JJavaError
from pyspark import SparkContext

from halay._launch import environment_for_new_job
from halay.spark._rank import RankReport
from halay.spark._shared_values import add_accumulated, pickled_broadcasts
from halay.spark._state_copy import DriversCopy
from halay.spark._task import TaskConfig, run_task

#: Runs the given function on each task of a barrier stage, and returns their reports.
BarrierStage: TypeAlias = Callable[
    [Callable[[Iterable[Any]], Iterator[RankReport]]], list[RankReport]
]
_FORWARDED_PREFIXES = ("HALAY_", "HOROVOD_", "NCCL_")
_START_SECONDS = 10
#: How long a restart waits at least for the cluster to replace an executor.
_REPLACEMENT_SECONDS = 120


class RankError(RuntimeError):
    """A rank has failed. The message holds its traceback, and `__cause__` is its exception."""


class _Lost(Exception):
    """A rank or a task has ended without an error of its own, so another launch may succeed."""


def active_context() -> SparkContext:
    context = SparkContext._active_spark_context
    if context is None:
        raise ValueError("there is no active SparkContext; make a SparkSession first")
    return context


def _slots(context: Any) -> int:
    # halay counts the slots itself, since Spark's check takes ten minutes to refuse a stage.
    scala = context._jsc.sc()
    return int(scala.maxNumConcurrentTasks(scala.resourceProfileManager().defaultResourceProfile()))


def _await_slots(context: SparkContext, needed: int, timeout: float) -> None:
    is_local = context.master == "local" or str(context.master).startswith("local[")
    deadline = time.monotonic() + (0 if is_local else timeout)
    while (slots := _slots(context)) < needed:
        if time.monotonic() >= deadline:
            raise ValueError(
                f"{needed} ranks must run at once, but Spark has {slots} task slots; "
                "lower num_proc, or add executors or cores"
            )
        time.sleep(0.2)


def _raise_first_cause(reports: list[RankReport]) -> None:
    # Ranks that failed only because another rank did are sorted last.
    failed = sorted((r for r in reports if r.traceback), key=lambda r: (r.is_secondary, r.time))
    unfinished = [report for report in reports if report.content is None]
    # A frozen rank may wake while it is being ended, and report an error too.
    if failed and (silent := re.search(r"no answer from rank (\d+)", failed[0].traceback)):
        unfinished = [r for r in reports if r.rank == int(silent[1])] or unfinished
    if failed and not (failed[0].is_secondary and unfinished):
        first = failed[0]
        try:
            cause = pickle.loads(first.content or b"")
        except Exception:
            cause = None
        raise RankError(f"rank {first.rank} on {first.host} failed:\n{first.traceback}") from cause
    if not unfinished:
        return
    logs = "\n".join(report.launcher_log for report in reports if report.launcher_log)
    # mpirun names the rank that died first, and then ends the others.
    if named := re.search(r"noticed that process rank (\d+)", logs):
        unfinished = [report for report in unfinished if report.rank == int(named[1])] or unfinished
    ranks = ", ".join(f"rank {report.rank} on {report.host}" for report in unfinished)
    logs += failed[0].traceback if failed else ""
    kind = _Lost if any(report.has_started for report in reports) else RankError
    raise kind(f"the job ended without a result from {ranks}. Its last output:\n{logs}")


def _launch_once(stage: BarrierStage, config: TaskConfig) -> list[RankReport]:
    try:
        reports = stage(functools.partial(run_task, config))
    except Py4JJavaError as error:
        cause = str(error.java_exception.getMessage())
        # Rank 0 raises this to free the tasks that wait for it, and Spark passes on only the text.
        if unreachable := re.search(r"ConnectionError: (cannot fetch checkpoints .*)", cause):
            raise ConnectionError(f"rank 0 {unreachable[1]}") from None
        if "failed barrier ResultStage" not in cause or "PythonException" in cause:
            raise
        raise _Lost(f"Spark has lost a task. Its message:\n{cause}") from error
    for failure in filter(None, (report.copy_failure for report in reports)):
        warnings.warn(f"rank 0 {failure}", RuntimeWarning, stacklevel=1)
    _raise_first_cause(reports)
    return reports


@dataclasses.dataclass
class Launcher:
    """Has the options of `halay.spark.run`. Making one checks them, and waits for task slots."""

    num_proc: int | None
    start_timeout: float | None
    max_restarts: int
    env: Mapping[str, str] | None = None
    extra_mpi_args: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        self.context = active_context()
        self.ranks = self.context.defaultParallelism if self.num_proc is None else self.num_proc
        if self.ranks < 1:
            raise ValueError(f"num_proc must be at least 1, not {self.ranks}")
        if self.max_restarts < 0:
            raise ValueError(f"max_restarts must be at least 0, not {self.max_restarts}")
        self._timeout = _START_SECONDS if self.start_timeout is None else self.start_timeout
        _await_slots(self.context, self.ranks, self._timeout)

    def run(
        self,
        call: tuple[Callable[..., Any], Sequence[Any], Mapping[str, Any]],
        stage: BarrierStage,
        store_rows: Callable[[Path, Iterable[Any]], list[Any]],
        run_folder: Path | None = None,
    ) -> list[Any]:
        """Returns each rank's result. Checkpoints go to `run_folder`, or to a temporary one."""
        pickled = cloudpickle.dumps(call)
        words = self.extra_mpi_args
        mpi_arguments = shlex.split(words) if isinstance(words, str) else list(words)
        broadcasts = pickled_broadcasts(self.context)
        with self._drivers_copy(run_folder) as copy:
            for restarts in range(self.max_restarts + 1):
                ticket = copy.next_ticket(must_connect=run_folder is not None) if copy else None
                environment = self._environment(restarts)
                config = TaskConfig(
                    pickled, store_rows, broadcasts, environment, mpi_arguments, ticket
                )
                try:
                    reports = _launch_once(stage, config)
                    break
                except _Lost as loss:
                    self._prepare_restart(restarts + 1, loss)
        for report in reports:
            add_accumulated(report.accumulated)
        return [pickle.loads(report.content or b"") for report in reports]

    def _environment(self, restarts: int) -> dict[str, str]:
        variables = environment_for_new_job().items()
        own = {name: text for name, text in variables if name.startswith(_FORWARDED_PREFIXES)}
        return own | dict(self.env or {}) | {"HALAY_RESTART_COUNT": str(restarts)}

    def _prepare_restart(self, restart: int, loss: _Lost) -> None:
        if restart > self.max_restarts:
            raise RankError(str(loss)) from loss.__cause__
        what = str(loss).partition(". Its ")[0]
        warnings.warn(f"{what}; restart {restart} of {self.max_restarts}", RuntimeWarning, 1)
        _await_slots(self.context, self.ranks, max(self._timeout, _REPLACEMENT_SECONDS))

    @contextlib.contextmanager
    def _drivers_copy(self, folder: Path | None) -> Iterator[DriversCopy | None]:
        if folder is None and self.max_restarts == 0:
            yield None
            return
        settings = self.context.getConf()
        host = str(settings.get("spark.driver.host")).strip("[]")
        address = str(settings.get("spark.driver.bindAddress", host)).strip("[]")
        with tempfile.TemporaryDirectory(prefix="halay-", dir=self.context._temp_dir) as scratch:
            copy = DriversCopy(folder or Path(scratch), address, host)
            with contextlib.closing(copy):
                yield copy
