"""The base of the estimators, which brings a DataFrame's rows to the ranks."""

import contextlib
import dataclasses
import os
import pickle
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import pyarrow as pa
from numpy.typing import NDArray
from pyspark.ml.param import TypeConverters
from pyspark.sql import Column, DataFrame, functions

import halay.numpy as hvd
from halay.spark._columns import BadInput
from halay.spark._frames import column_of
from halay.spark._host_rows import HostRows, RowPlan, gather_rows, store_batches
from halay.spark._launches import Launcher, RankError
from halay.spark._params import Stage, at_least, param, to_plain
from halay.spark._rank import RankReport, get_available_devices
from halay.spark._store import SparkBackend, Store, locked
from halay.spark._task import STATE_FOLDER

T = TypeVar("T")
#: A fit is often a script's first job, so the executors may still be starting.
_START_SECONDS = 120
_BACKEND_OPTIONS = ("num_proc", "env", "start_timeout", "extra_mpi_args")


def _to_validation(value: Any) -> float | str:
    if isinstance(value, str):
        return value
    if not 0 <= (share := TypeConverters.toFloat(value)) < 1:
        raise TypeError(f"A share must be at least 0 and below 1, not {share}")
    return share


def _to_options(backend: Any) -> dict[str, Any]:
    options = vars(backend) if isinstance(backend, SparkBackend) else dict(backend)
    return {name: to_plain(options[name]) for name in _BACKEND_OPTIONS}


@dataclasses.dataclass(frozen=True)
class Rows:
    """Says which columns the ranks get, and how."""

    columns: list[tuple[str, Column]]
    convert: Callable[[int, NDArray[Any]], NDArray[Any]]
    #: Whether the ranks get the DataFrame's own order, and not one that follows from the content.
    keeps_order: bool
    validation_share: float = 0.0


class Fitting(Stage):
    num_proc = param("The number of ranks. Default: Spark's default parallelism.", at_least(1))
    backend = param("A SparkBackend, in place of num_proc.", _to_options)
    max_restarts = param("How often a lost rank or executor restarts the fit.", at_least(0), 3)
    store = param("A folder on the driver that keeps the run.", lambda at: Store(at).prefix_path)
    run_id = param(
        "The run's name in the store. A run that exists resumes.", TypeConverters.toString
    )
    validation = param(
        "A share of the rows to hold out, or a column that is true or above 0 in those rows.",
        _to_validation,
    )

    #: A rank's error of this type is about the input, so the driver raises it without a traceback.
    _BAD_INPUT: ClassVar[type[Exception]] = BadInput

    def _launcher(self, environment: Mapping[str, str]) -> Launcher:
        options = self._value("backend") or _to_options(SparkBackend())
        ranks = {options["num_proc"], self._value("num_proc")} - {None}
        if len(ranks) > 1:
            raise ValueError("num_proc and backend give different numbers of ranks; drop one")
        return Launcher(
            next(iter(ranks), None),
            _START_SECONDS if options["start_timeout"] is None else options["start_timeout"],
            self._value("max_restarts"),
            {**environment, **(options["env"] or {})},
            options["extra_mpi_args"],
        )

    def _run_folder(self) -> contextlib.AbstractContextManager[Path | None]:
        store, name = self._value("store"), self._value("run_id")
        if store is None and name is not None:
            raise ValueError("run_id names a run in a store, so it needs the parameter store")
        if store is None:
            return contextlib.nullcontext()
        fresh = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:8]}"
        return locked(Path(Store(store).get_run_path(fresh if name is None else name)))

    def _train(
        self,
        frame: DataFrame,
        rows: Rows,
        train: Callable[[HostRows, Path], T],
        environment: Mapping[str, str] | None = None,
    ) -> tuple[T, str | None]:
        """Calls `train` on each rank with all rows and a state folder.

        Returns rank 0's result, and the run's name if there is a store.
        """
        flag_name = self._value("validation") if isinstance(self._value("validation"), str) else ""
        flag = column_of(frame, flag_name).cast("double") > 0 if flag_name else functions.lit(False)
        names, columns = zip(*rows.columns, strict=True)
        # Plain names keep a dot or a repeated column from confusing Spark.
        aliases = [f"c{place}" for place in range(len(columns) + 1)]
        chosen = frame.select(flag, *columns).toDF(*aliases)
        key = functions.xxhash64(*aliases)
        keyed = chosen.select(
            (functions.monotonically_increasing_id() if rows.keeps_order else key).alias("key"), "*"
        )
        launcher = self._launcher(environment or {})
        parts = keyed.repartition(launcher.ranks, "key").sortWithinPartitions("key")
        plan = RowPlan(list(names), flag_name, rows.validation_share, rows.convert)
        try:
            with self._run_folder() as folder:
                results: list[T] = launcher.run(
                    (_run_rank, (plan, train), {}),
                    lambda task: _run_stage(parts, task),
                    store_batches,
                    folder,
                )
        except RankError as error:
            if isinstance(error.__cause__, self._BAD_INPUT):
                raise ValueError(str(error.__cause__)) from None
            raise
        if not results:  # Spark skips a stage whose input it knows to be empty.
            raise ValueError("the DataFrame has no rows to train on")
        return results[0], folder.name if folder else None


def _run_stage(
    parts: DataFrame, task: Callable[[Iterable[Any]], Iterator[RankReport]]
) -> list[RankReport]:
    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for report in task(batches):
            yield pa.record_batch([pa.array([pickle.dumps(report)])], ["report"])

    rows = parts.mapInArrow(run, "report binary", barrier=True).collect()
    return [pickle.loads(row.report) for row in rows]


def _show_only_own_gpu() -> None:
    """Leaves the rank the GPU that Spark gave its task, or else one by its local rank.

    Every framework then picks the right one, and takes no memory on the others.
    """
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed == "":
        return  # The GPUs are hidden on purpose, as by use_gpu=False.
    present = [str(number) for number, _ in enumerate(Path("/dev").glob("nvidia[0-9]*"))]
    visible = present if listed is None else listed.split(",")
    if assigned := get_available_devices():
        is_index = listed and assigned[0].isdigit() and int(assigned[0]) < len(visible)
        os.environ["CUDA_VISIBLE_DEVICES"] = visible[int(assigned[0])] if is_index else assigned[0]
    elif visible:
        local_rank = int(os.environ["OMPI_COMM_WORLD_LOCAL_RANK"])
        os.environ["CUDA_VISIBLE_DEVICES"] = visible[local_rank % len(visible)]


def _run_rank(
    folder: Path, own_rows: int, plan: RowPlan, train: Callable[[HostRows, Path], T]
) -> T | None:
    _show_only_own_gpu()
    hvd.init()
    result = train(gather_rows(folder, own_rows, plan), folder / STATE_FOLDER)
    return result if hvd.rank() == 0 else None
