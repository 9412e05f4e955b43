"""`halay.spark.run`, which calls a function on the tasks of a barrier stage."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from halay.spark._launches import Launcher
from halay.spark._partition import divide, store_partitions

T = TypeVar("T")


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
    max_restarts: int = 3,
) -> list[T]:
    """Calls `fn(*args, **kwargs)` on `num_proc` ranks, and returns their results in rank order.

    If `data` is a DataFrame or an RDD, each rank gets a `Partition` as its first argument, and for
    a list of them it gets one for each. That holds an even share of the rows, or with
    `keep_partitions` the partition whose index is the rank. `num_proc` defaults to the context's
    parallelism. `start_timeout` is the number of seconds to wait for executors that are still
    starting, 10 by default. `env` sets environment variables on the ranks. If a rank or its
    executor is lost, all ranks call `fn` again, up to `max_restarts` times.
    """
    sets = [] if data is None else data if isinstance(data, list | tuple) else [data]
    if strange := [type(each).__name__ for each in sets if not hasattr(each, "repartition")]:
        raise TypeError(f"data takes a DataFrame, an RDD or a list of them, not a {strange[0]}")
    launcher = Launcher(num_proc, start_timeout, max_restarts, env, extra_mpi_args)
    rows = divide(launcher.context, sets, launcher.ranks, keep_partitions)
    return launcher.run(
        (fn, tuple(args), dict(kwargs or {})),
        lambda task: rows.barrier().mapPartitions(task).collect(),
        functools.partial(store_partitions, len(sets)),
    )
