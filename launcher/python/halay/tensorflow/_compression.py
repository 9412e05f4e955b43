"""Compression of TensorFlow's floating-point tensors for sending."""

import tensorflow as tf

from halay._compression import Cast, Compressor
from halay.keras._backend import TracedCast


class Compression:
    """The built-in compressors. Any object with `compress` and `decompress` works too."""

    none: Compressor = Cast(None)
    fp16: Compressor = TracedCast("float16", tf.cast)
    bf16: Compressor = TracedCast("bfloat16", tf.cast)
