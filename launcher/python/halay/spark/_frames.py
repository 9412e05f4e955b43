"""Finds a DataFrame's columns on the driver, and refuses types that no network takes."""

from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame, functions, types

from halay.spark._columns import refusal


def column_of(frame: DataFrame, name: str, is_label: bool = False) -> Column:
    """`name` is a column's own name, or a path into a struct. halay's labels may be strings."""
    if not isinstance(frame, DataFrame):
        raise TypeError(f"a stage takes a DataFrame of Spark, not one of {type(frame).__module__}")
    is_own = name in frame.columns
    if not is_own and name.partition(".")[0].lower() not in map(str.lower, frame.columns):
        raise refusal(name, f"is not in the DataFrame, which has {', '.join(frame.columns)}")
    column = functions.col(f"`{name.replace('`', '``')}`" if is_own else name)
    kind = item = frame.select(column).schema[0].dataType
    while isinstance(item, types.ArrayType):
        item = item.elementType
    is_image = isinstance(kind, types.BinaryType) or (
        isinstance(kind, types.StructType) and "nChannels" in kind.names
    )
    is_text = isinstance(kind, types.StringType)
    if isinstance(item, types.NumericType | types.BooleanType | VectorUDT):
        return column
    if is_text if is_label else is_image:
        return column
    hint = "; encode words first, or read files as binaryFile" if is_text else ""
    last = "strings" if is_label else "images"
    raise refusal(
        name, f"holds {kind.simpleString()}, not numbers, arrays, vectors or {last}{hint}"
    )
