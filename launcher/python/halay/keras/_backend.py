"""Chooses the Framework for Keras's back end."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import keras

from halay._compression import Cast, Compressor
from halay._framework import Framework
from halay._process_set import ProcessSet
from halay._traced_collectives import TracedCollectives

_BACK_ENDS = ("tensorflow", "jax", "torch")

if not hasattr(keras, "ops"):
    raise ImportError(f"halay needs Keras 3, not {keras.__version__}")
if keras.backend.backend() not in _BACK_ENDS:
    raise ImportError(
        f"Keras cannot train on its {keras.backend.backend()} back end; set KERAS_BACKEND to one "
        f"of {', '.join(_BACK_ENDS)}"
    )

framework = cast(Framework, importlib.import_module(f"halay._frameworks.{keras.backend.backend()}"))


def as_tensor(value: Any) -> Any:
    """On TensorFlow, Keras's own conversion leaves a variable as it is."""
    return keras.ops.convert_to_tensor(value.value if isinstance(value, keras.Variable) else value)


def broadcast_variables(
    variables: Sequence[Any], root_rank: int, process_set: ProcessSet, name: str
) -> None:
    if not variables:
        return
    values = list(map(keras.ops.stop_gradient, map(as_tensor, variables)))
    received = TracedCollectives(framework, process_set).broadcast(values, root_rank, name)
    for variable, value in zip(variables, received, strict=True):
        variable.assign(value)


@dataclass(frozen=True)
class TracedCast:
    """Sends floating-point tensors in the named type. `cast` is the framework's own op."""

    type_name: str
    cast: Callable[[Any, str], Any]

    def compress(self, tensor: Any) -> tuple[Any, Any]:
        dtype = keras.backend.standardize_dtype(tensor.dtype)
        if not keras.backend.is_float_dtype(dtype):
            return tensor, None
        return self.cast(tensor, self.type_name), dtype

    def decompress(self, tensor: Any, ctx: Any) -> Any:
        return tensor if ctx is None else self.cast(tensor, ctx)


class Compression:
    """The built-in compressors. Any object with `compress` and `decompress` works too."""

    none: Compressor = Cast(None)
    fp16: Compressor = TracedCast("float16", keras.ops.cast)
    bf16: Compressor = TracedCast("bfloat16", keras.ops.cast)
