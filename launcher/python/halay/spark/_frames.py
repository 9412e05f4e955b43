"""Finds a DataFrame's columns on the driver, and refuses types that no network takes."""

from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame, functions, types

from halay.spark._columns import refusal


def column_of(frame: DataFrame, name: str, may_be_text: bool = False) -> Column:
    """`name` is a column's own name, or a path into a struct."""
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
    if isinstance(item, types.NumericType | types.BooleanType | VectorUDT) or is_image:
        return column
    if is_text and may_be_text:
        return column
    hint = "; encode it first, as StringIndexer and OneHotEncoder do" if is_text else ""
    raise refusal(
        name, f"holds {kind.simpleString()}, not numbers, arrays, vectors or images{hint}"
    )
