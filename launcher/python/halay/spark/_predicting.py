"""The base of the stages that add a network's outputs to a DataFrame."""

import abc
import uuid
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark import TaskContext
from pyspark.ml.functions import array_to_vector
from pyspark.sql import DataFrame, SparkSession, functions, types
from pyspark.sql.pandas.functions import pandas_udf
from pyspark.sql.pandas.types import to_arrow_type

from halay.spark._columns import decode, pieces
from halay.spark._frames import column_of
from halay.spark._launches import active_context
from halay.spark._params import Stage

#: A task decodes about this much of an Arrow batch at once.
_PIECE_BYTES = 16 << 20
_SPARK_TYPES = {
    "number": types.DoubleType(),
    "text": types.StringType(),
    "vector": types.ArrayType(types.DoubleType()),
}


class Output(NamedTuple):
    column: str
    kind: Literal["number", "text", "vector"]


class Predictor(abc.ABC):
    """Computes outputs in a task. It is broadcast, so a worker loads its model only once."""

    def __init__(self, inputs: list[str], outputs: list[Output]) -> None:
        self.inputs = inputs
        self.outputs = outputs

    @abc.abstractmethod
    def predict(self, columns: list[NDArray[Any]], gpu: int | None) -> list[NDArray[Any]]:
        """Returns an array for each output, with a row for each of the inputs' rows."""

    def __call__(self, columns: Sequence[pa.Array]) -> list[pa.Array]:
        if len(columns) != len(self.inputs):
            raise ValueError(
                f"the model takes {', '.join(self.inputs)}, not {len(columns)} columns"
            )
        context = TaskContext.get()
        assigned = context.resources().get("gpu") if context else None
        gpu = int(assigned.addresses[0]) if assigned else None
        results = self.predict(list(map(decode, self.inputs, columns)), gpu)
        return list(map(_to_arrow, results, self.outputs))


def _to_arrow(values: NDArray[Any], output: Output) -> pa.Array:
    if output.kind == "text":
        return pa.array(values.tolist(), pa.string())
    flat = pa.array(values.astype(np.float64).reshape(-1))
    if output.kind == "number":
        return flat
    offsets = np.arange(len(values) + 1, dtype=np.int32) * (len(flat) // len(values))
    return pa.ListArray.from_arrays(offsets, flat)


def _udf(predictor: Predictor, fields: dict[str, int], passes_nulls: bool = False) -> Any:
    """Returns a function of columns that gives the outputs at these places: one, or a struct."""
    shared = active_context().broadcast(predictor)
    kinds = [_SPARK_TYPES[predictor.outputs[place].kind] for place in fields.values()]
    struct = types.StructType(list(map(types.StructField, fields, kinds)))

    def predict(*columns: pa.Array) -> pa.Array:
        results = [shared.value(piece) for piece in pieces(columns, _PIECE_BYTES)]
        arrays = [pa.concat_arrays([each[place] for each in results]) for place in fields.values()]
        return pa.StructArray.from_arrays(arrays, list(fields)) if len(arrays) > 1 else arrays[0]

    kind: Any = struct if len(kinds) > 1 else kinds[0]
    arrow_type = to_arrow_type(kind)

    def predict_or_null(*columns: pa.Array) -> pa.Array:
        is_given = np.all([each.is_valid().to_numpy(zero_copy_only=False) for each in columns], 0)
        if not is_given.any():
            return pa.nulls(len(is_given), arrow_type)
        places = pa.array(np.cumsum(is_given) - 1, mask=~is_given)
        return predict(*(each.filter(is_given) for each in columns)).take(places)

    function = predict_or_null if passes_nulls else predict
    if hasattr(functions, "arrow_udf"):
        return functions.arrow_udf(function, kind)
    return pandas_udf(_through_pandas(function), kind)


def _through_pandas(predict: Callable[..., pa.Array]) -> Any:
    """Before version 4.1, Spark hands a function its Arrow batches as pandas objects."""

    def to_arrow(column: Any) -> pa.Array:
        if column.ndim == 2:
            fields = pa.RecordBatch.from_pandas(column, preserve_index=False)
            is_null = pa.array(column.isna().all(axis=1))
            return pa.StructArray.from_arrays(fields.columns, fields.schema.names, mask=is_null)
        if column.dtype == object:
            column = column.map(lambda cell: cell.toArray() if hasattr(cell, "toArray") else cell)
        return pa.Array.from_pandas(column)

    def adapted(*columns: Any) -> Any:
        result = predict(*map(to_arrow, columns))
        is_struct = pa.types.is_struct(result.type)
        return (pa.RecordBatch.from_struct_array(result) if is_struct else result).to_pandas()

    adapted.__annotations__.clear()  # Spark would take them for the kind of function.
    return adapted


class Predicting(Stage):
    @abc.abstractmethod
    def _predictor(self) -> Predictor: ...

    def _sql_outputs(self, outputs: list[Output]) -> int:
        """Returns how many of the first outputs the SQL function gives."""
        return 1

    def _skips_rows(self) -> bool:
        """Returns whether the predictor gives nulls for rows that are to be left out."""
        return False

    def register(self, name: str, session: SparkSession | None = None) -> None:
        """Makes `name(columns...)` a SQL function of the session, which gives the prediction."""
        predictor = self._predictor()
        outputs = predictor.outputs[: self._sql_outputs(predictor.outputs)]
        # Spark calls a Python function even for rows that a CASE excludes, so it must take nulls.
        function = _udf(predictor, {each.column: at for at, each in enumerate(outputs)}, True)
        (session or SparkSession.active()).udf.register(name, function)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        predictor = self._predictor()
        inputs = [column_of(dataset, name) for name in predictor.inputs]
        # As in Spark's own stages, an empty name leaves an output out.
        places = {f"f{at}": at for at, output in enumerate(predictor.outputs) if output.column}
        taken = [name.lower() for name in dataset.columns]
        for name in (predictor.outputs[place].column for place in places.values()):
            if name.lower() in taken:
                raise ValueError(f"the output column {name!r} exists already")
            taken.append(name.lower())
        if not places:
            return dataset
        function, scratch = _udf(predictor, places), f"halay_{uuid.uuid4().hex}"
        if self._skips_rows():
            # Spark would otherwise run the network once for the filter and once for the column.
            frame = dataset.withColumn(scratch, function.asNondeterministic()(*inputs))
            frame = frame.where(frame[scratch].isNotNull())
        else:
            frame = dataset.withColumn(scratch, function(*inputs))
        added = {}
        for field, place in places.items():
            value = frame[scratch][field] if len(places) > 1 else frame[scratch]
            name, kind = predictor.outputs[place]
            added[name] = array_to_vector(value) if kind == "vector" else value
        return frame.withColumns(added).drop(scratch)
