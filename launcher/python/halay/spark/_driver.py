"""The part of halay.spark that runs on the Spark driver."""

import functools
import os
import pickle
import shlex
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import cloudpickle
from pyspark import SparkContext

from halay.spark._rank import RankReport
from halay.spark._task import TaskConfig, run_task

T = TypeVar("T")
_FORWARDED_PREFIXES = ("HALAY_", "HOROVOD_", "NCCL_")


class RankError(RuntimeError):
    """A rank has failed. The message holds its traceback, and `__cause__` is its exception."""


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


def _shuffled_evenly(rows: Any, ranks: int) -> Any:
    """Divides the rows evenly and shuffles them, since partitions often differ in their classes."""

    def keyed(numbered: tuple[Any, int]) -> tuple[tuple[int, int], Any]:
        row, number = numbered
        return (zlib.crc32(str(number).encode()), number), row

    pairs = rows.zipWithIndex().map(keyed)
    return pairs.repartitionAndSortWithinPartitions(ranks, lambda key: key[1]).values()


def _partitions(context: SparkContext, data: Any, ranks: int, keep: bool) -> Any:
    if data is None:
        return context.parallelize([], ranks)
    rows = getattr(data, "rdd", data)
    if not keep:
        return _shuffled_evenly(rows, ranks)
    if rows.getNumPartitions() != ranks:
        raise ValueError(
            f"keep_partitions needs one for each of {ranks} ranks, not {rows.getNumPartitions()}"
        )
    return rows


def _raise_first_cause(reports: list[RankReport]) -> None:
    # Ranks that failed only because another rank did are sorted last.
    failed = sorted((r for r in reports if r.traceback), key=lambda r: (r.is_secondary, r.time))
    unfinished = [report for report in reports if report.content is None]
    if failed and not (failed[0].is_secondary and unfinished):
        first = failed[0]
        try:
            cause = pickle.loads(first.content or b"")
        except Exception:
            cause = None
        raise RankError(f"rank {first.rank} on {first.host} failed:\n{first.traceback}") from cause
    if unfinished:
        ranks = ", ".join(f"rank {report.rank} on {report.host}" for report in unfinished)
        logs = "\n".join(report.launcher_log for report in reports if report.launcher_log)
        logs += failed[0].traceback if failed else ""
        raise RankError(f"the job ended without a result from {ranks}. Its last output:\n{logs}")


def run(
    fn: Callable[..., T],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    num_proc: int | None = None,
    start_timeout: float | None = None,
    *,
    data: Any = None,
    keep_partitions: bool = False,
    env: Mapping[str, str] | None = None,
    extra_mpi_args: str | Sequence[str] = (),
) -> list[T]:
    """Calls `fn(*args, **kwargs)` on `num_proc` ranks, and returns their results in rank order.

    If `data` is a DataFrame or an RDD, each rank gets a `Partition` as its first argument. That
    holds an even share of the rows, or with `keep_partitions` the partition whose index is the
    rank. `num_proc` defaults to the context's parallelism. `start_timeout` is the number of seconds
    to wait for executors that are still starting, 10 by default. `env` sets environment variables
    on the ranks.
    """
    context = SparkContext._active_spark_context
    if context is None:
        raise ValueError("there is no active SparkContext; make a SparkSession first")
    ranks = context.defaultParallelism if num_proc is None else num_proc
    if ranks < 1:
        raise ValueError(f"num_proc must be at least 1, not {ranks}")
    if data is not None and not hasattr(data, "repartition"):
        raise TypeError(f"data takes a DataFrame or an RDD, not a {type(data).__name__}")
    _await_slots(context, ranks, 10 if start_timeout is None else start_timeout)

    inherited = {
        name: value for name, value in os.environ.items() if name.startswith(_FORWARDED_PREFIXES)
    }
    config = TaskConfig(
        call=cloudpickle.dumps((fn, tuple(args), dict(kwargs or {}))),
        has_data=data is not None,
        environment=inherited | dict(env or {}),
        mpi_arguments=(
            shlex.split(extra_mpi_args) if isinstance(extra_mpi_args, str) else list(extra_mpi_args)
        ),
    )
    stage = _partitions(context, data, ranks, keep_partitions).barrier()
    reports = stage.mapPartitions(functools.partial(run_task, config)).collect()
    _raise_first_cause(reports)
    return [pickle.loads(report.content or b"") for report in reports]
