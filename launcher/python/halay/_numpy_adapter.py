"""The TensorAdapter for NumPy arrays."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halay import _native
from halay._tensor_adapter import DtypeKind, Transform

Array = NDArray[Any]
_DTYPE_KINDS: dict[str, DtypeKind] = {"b": "bool", "i": "integer", "u": "integer"}
_DTYPE_KINDS |= {"f": "float", "c": "complex"}
_ALIGNMENT_BYTES = 64
_SMALLEST_ALIGNED_BYTES = 1 << 16


def _is_bfloat16(tensor: Array) -> bool:
    """TensorFlow and JAX add this type to NumPy, through the package ml_dtypes."""
    return tensor.dtype.kind == "V" and tensor.dtype.name == "bfloat16"


def dtype_kind(tensor: Array) -> DtypeKind:
    return "float" if _is_bfloat16(tensor) else _DTYPE_KINDS[tensor.dtype.kind]


def dtype_name(tensor: Array) -> str:
    return str(tensor.dtype)


def gpu_of(tensor: Array) -> int | None:
    return None


def element_bytes(tensor: Array) -> int:
    return tensor.itemsize


def contiguous(tensor: Array, copy: bool, on_host: bool = False) -> Array:
    if tensor.dtype.kind not in _DTYPE_KINDS and not _is_bfloat16(tensor):
        raise ValueError(f"an array of {tensor.dtype} holds no numbers; send it as an object")
    if not copy and tensor.flags.carray and tensor.dtype.isnative:
        return tensor
    dtype = tensor.dtype if tensor.dtype.isnative else tensor.dtype.newbyteorder("=")
    work = _aligned_empty(tensor.shape, dtype)
    work[...] = tensor
    return work


def _aligned_empty(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    """TensorFlow and JAX take an array without a copy only if it is aligned."""
    size = math.prod(shape) * dtype.itemsize
    if size < _SMALLEST_ALIGNED_BYTES:
        return np.empty(shape, dtype)
    raw = np.empty(size + _ALIGNMENT_BYTES, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT_BYTES
    return raw[start : start + size].view(dtype).reshape(shape)


def concatenate(tensors: Sequence[Array]) -> Array:
    joined = _aligned_empty([sum(tensor.size for tensor in tensors)], tensors[0].dtype)
    return np.concatenate(tensors, axis=None, out=joined)


def as_result(work: Array, tensor: Array, in_place: bool) -> Array:
    if in_place and work is not tensor:
        tensor[...] = work
    return tensor if in_place else work


def scale(work: Array, factor: float) -> None:
    np.multiply(work, factor, out=work, casting="unsafe")


def export(work: Array, channel: _native.Channel, as_bytes: bool) -> object:
    flat = np.asarray(work).reshape(-1)
    if _is_bfloat16(work) and not as_bytes:
        return _native.as_bfloat16(flat.view(np.uint16))
    return flat.view(np.uint8 if as_bytes or work.dtype.kind == "b" else flat.real.dtype)


def from_received(array: object, like: Array, shape: Sequence[int]) -> Array:
    return np.asarray(array).view(like.dtype).reshape(shape)


def int32_tensor(values: list[int]) -> Array:
    return np.array(values, dtype=np.int32)


def cast_by_name(tensor: Array, type_name: str) -> Array:
    if type_name not in np.sctypeDict:
        raise ValueError(f"NumPy has no {type_name}, unless ml_dtypes has been imported")
    return tensor.astype(type_name)


def cast(tensor: Array, dtype: Any) -> Array:
    return tensor.astype(dtype, copy=False)


def with_gradient(forward: Transform, backward: Transform, tensors: Sequence[Any]) -> list[Any]:
    return list(forward(tensors))
