"""Turns the arrays and image files of a caller into the form that the native trainer reads."""

import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

#: An array with a row for each sample, or the bytes of JPEG and PNG files.
Samples: TypeAlias = ArrayLike | Sequence[bytes]
_NO_FILES = np.empty(0, np.int64)


class Packed(NamedTuple):
    """An array's bytes and layout. Image files lie one after another, and end at `file_ends`."""

    name: str
    data: NDArray[np.uint8]
    shape: tuple[int, ...]
    kind: str = "u"
    item_bytes: int = 1
    file_ends: NDArray[np.int64] = _NO_FILES


def pack(name: str, values: Any) -> Packed:
    """A contiguous array is not copied, so it may be mapped from a file. Errors give `name`."""
    if isinstance(values, Packed):
        return values
    if _holds_files(values):
        if not all(isinstance(file, bytes | bytearray) for file in values):
            raise ValueError(f"{name} has other values among its image files")
        ends = np.cumsum([len(file) for file in values], dtype=np.int64)
        return Packed(name, np.frombuffer(b"".join(values), np.uint8), ends.shape, file_ends=ends)
    array = _as_array(name, values)
    data = array.reshape(-1).view(np.uint8)
    return Packed(name, data, array.shape, array.dtype.kind, array.dtype.itemsize)


def pack_targets(name: str, values: Any) -> Packed:
    """Targets are never image files, so their bytes are names, as h5py gives them."""
    if isinstance(values, Packed):
        return values
    array = _as_array(name, values)
    # The trainer holds labels as doubles.
    if array.dtype.kind in "iu" and array.size and max(int(array.max()), -int(array.min())) > 2**53:
        raise ValueError(f"{name} has a label beyond 2^53; give such labels as strings")
    return pack(name, array)


def _holds_files(values: Any) -> bool:
    is_list = isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.dtype(object)
    return is_list and isinstance(next(iter(values), None), bytes | bytearray)


def _as_array(name: str, values: Any) -> NDArray[Any]:
    if isinstance(values, np.ma.MaskedArray) and values.mask.any():
        raise ValueError(f"{name} has masked values; fill them first")
    try:
        array = np.asarray(values)
        # NumPy would turn a missing label in a list of strings into the string "nan".
        if array.dtype.kind in "SU" and not isinstance(values, np.ndarray):
            array = np.asarray(values, object)
        if array.dtype == object and array.ndim > 0:
            array = _from_objects(array)
    except ValueError as error:
        raise ValueError(f"{name} is no array of one shape and type: {error}") from None
    if array.dtype.kind == "b":
        array = array.view(np.uint8)
    if array.dtype.kind == "S":
        array = np.char.decode(array, "utf-8")
    is_number = array.dtype.kind in "fiu" and array.dtype.itemsize <= 8
    if array.ndim == 0 or not (is_number or array.dtype.kind == "U"):
        found = f"an array of {array.dtype}" if array.ndim else f"a {type(values).__name__}"
        raise ValueError(f"{name} takes an array with a row for each sample, not {found}")
    return np.ascontiguousarray(array, array.dtype.newbyteorder("="))


def _from_objects(array: NDArray[Any]) -> NDArray[Any]:
    """pandas gives objects for strings, for columns of mixed types and for columns of arrays."""
    for kinds in (str, bytes, numbers.Real | np.bool_, np.ndarray | list):
        if all(isinstance(value, kinds) for value in array.flat):
            return np.array(array.tolist())
    types = sorted({type(value).__name__ for value in array.flat})
    raise ValueError(f"it holds {', '.join(types)}")
