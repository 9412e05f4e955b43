"""The TensorAdapter for NumPy arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halay import _native
from halay._tensor_adapter import DtypeKind, Transform

Array = NDArray[Any]
_DTYPE_KINDS: dict[str, DtypeKind] = {"b": "bool", "i": "integer", "u": "integer"}
_DTYPE_KINDS |= {"f": "float", "c": "complex"}


def dtype_kind(tensor: Array) -> DtypeKind:
    return _DTYPE_KINDS[tensor.dtype.kind]


def dtype_name(tensor: Array) -> str:
    return str(tensor.dtype)


def gpu_of(tensor: Array) -> int | None:
    return None


def element_bytes(tensor: Array) -> int:
    return tensor.itemsize


def contiguous(tensor: Array, copy: bool, on_host: bool = False) -> Array:
    if tensor.dtype.kind not in _DTYPE_KINDS:
        raise ValueError(f"an array of {tensor.dtype} holds no numbers; send it as an object")
    if not copy and tensor.flags.carray and tensor.dtype.isnative:
        return tensor
    return np.array(tensor, dtype=tensor.dtype.newbyteorder("="), order="C")


def as_result(work: Array, tensor: Array, in_place: bool) -> Array:
    if in_place and work is not tensor:
        tensor[...] = work
    return tensor if in_place else work


def scale(work: Array, factor: float) -> None:
    np.multiply(work, factor, out=work, casting="unsafe")


def export(work: Array, channel: _native.Channel, as_bytes: bool) -> object:
    flat = np.asarray(work).reshape(-1)
    return flat.view(np.uint8 if as_bytes or work.dtype.kind == "b" else flat.real.dtype)


def from_received(array: object, like: Array, shape: Sequence[int]) -> Array:
    return np.asarray(array).view(like.dtype).reshape(shape)


def int32_tensor(values: list[int]) -> Array:
    return np.array(values, dtype=np.int32)


def cast_by_name(tensor: Array, type_name: str) -> Array:
    if type_name != "float16":
        raise ValueError(f"NumPy has no {type_name}")
    return tensor.astype(np.float16)


def cast(tensor: Array, dtype: Any) -> Array:
    return tensor.astype(dtype, copy=False)


def with_gradient(forward: Transform, backward: Transform, tensors: Sequence[Any]) -> list[Any]:
    return list(forward(tensors))
