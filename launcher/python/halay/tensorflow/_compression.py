"""Compression of TensorFlow's floating-point tensors for sending."""

from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from halay._compression import Compressor


@dataclass(frozen=True)
class _Cast:
    type_name: str | None

    def compress(self, tensor: Any) -> tuple[Any, Any]:
        if self.type_name is None or not tensor.dtype.is_floating:
            return tensor, None
        return tf.cast(tensor, self.type_name), tensor.dtype

    def decompress(self, tensor: Any, ctx: Any) -> Any:
        return tensor if ctx is None else tf.cast(tensor, ctx)


class Compression:
    """The built-in compressors. Any object with `compress` and `decompress` works too."""

    none: Compressor = _Cast(None)
    fp16: Compressor = _Cast("float16")
    bf16: Compressor = _Cast("bfloat16")
