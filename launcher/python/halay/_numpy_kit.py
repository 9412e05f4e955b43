"""The Kit for NumPy arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halay import _native
from halay._kit import Nature, Transform

Array = NDArray[Any]
_NATURES: dict[str, Nature] = {"b": "bool", "i": "integer", "u": "integer"}
_NATURES |= {"f": "float", "c": "complex"}


def nature(tensor: Array) -> Nature:
    return _NATURES[tensor.dtype.kind]


def gpu_of(tensor: Array) -> int | None:
    return None


def element_bytes(tensor: Array) -> int:
    return tensor.itemsize


def dense(tensor: Array, copy: bool, on_host: bool = False) -> Array:
    if tensor.dtype.kind not in _NATURES:
        raise ValueError(f"an array of {tensor.dtype} holds no numbers; send it as an object")
    if not copy and tensor.flags.carray and tensor.dtype.isnative:
        return tensor
    return np.array(tensor, dtype=tensor.dtype.newbyteorder("="), order="C")


def give_back(work: Array, tensor: Array, in_place: bool) -> Array:
    if in_place and work is not tensor:
        tensor[...] = work
    return tensor if in_place else work


def scale(work: Array, factor: float) -> None:
    np.multiply(work, factor, out=work, casting="unsafe")


def export(work: Array, channel: _native.Channel, as_bytes: bool) -> object:
    flat = np.asarray(work).reshape(-1)
    return flat.view(np.uint8 if as_bytes or work.dtype.kind == "b" else flat.real.dtype)


def adopt(array: object, like: Array, shape: Sequence[int]) -> Array:
    return np.asarray(array).view(like.dtype).reshape(shape)


def counts(values: list[int]) -> Array:
    return np.array(values, dtype=np.int32)


def narrowed(tensor: Array, type_name: str) -> Array:
    if type_name != "float16":
        raise ValueError(f"NumPy has no {type_name}")
    return tensor.astype(np.float16)


def converted(tensor: Array, dtype: Any) -> Array:
    return tensor.astype(dtype, copy=False)


def tracked(forward: Transform, backward: Transform, tensors: Sequence[Any]) -> list[Any]:
    return list(forward(tensors))
