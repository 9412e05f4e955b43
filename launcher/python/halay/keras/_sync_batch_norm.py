"""Batch normalization with statistics over the samples of all ranks."""

from typing import Any

import keras
from keras import ops

from halay._operations import ReduceOp, Reduction
from halay._process_set import global_process_set, membership_in
from halay._traced_collectives import TracedCollectives
from halay.keras._backend import framework


@framework.unconverted
def _summed(tensors: list[Any]) -> list[Any]:
    collectives = TracedCollectives(framework, global_process_set)
    return collectives.allreduce(tensors, None, Reduction(ReduceOp.Sum))


@keras.saving.register_keras_serializable("halay")
class SyncBatchNormalization(keras.layers.BatchNormalization):
    """BatchNormalization over the batches of all ranks, which may differ in size."""

    def __init__(self, fused: bool = False, **kwargs: Any) -> None:
        if fused:
            raise ValueError("SyncBatchNormalization does not take fused=True")
        super().__init__(**kwargs)
        # Keras then leaves XLA off by default. JAX can compile the exchange.
        self.supports_jit = keras.backend.backend() != "tensorflow"

    def _moments(self, inputs: Any, mask: Any) -> Any:
        if membership_in(global_process_set).size == 1:
            return super()._moments(inputs, mask)
        is_used = ops.ones_like(inputs, "bool")
        if mask is not None:
            is_used = ops.logical_and(is_used, ops.expand_dims(mask, -1))

        def total(values: Any) -> Any:
            return ops.sum(ops.where(is_used, values, 0), self._reduction_axes, keepdims=True)

        # The variance takes a second exchange, since a sum of squares would cancel in float32.
        count, first = _summed([total(ops.ones_like(inputs)), total(inputs)])
        count = ops.maximum(count, 1)
        mean = first / count
        [second] = _summed([total(ops.square(inputs - mean))])
        return ops.reshape(mean, [-1]), ops.reshape(second / count, [-1])
