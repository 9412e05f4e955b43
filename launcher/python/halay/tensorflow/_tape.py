"""A gradient tape whose gradients are those of all ranks."""

from typing import Any

import tensorflow as tf

from halay._compression import Compressor
from halay._exchange import Exchange, gradient_reduction
from halay._frameworks import tensorflow as framework
from halay._gradients import GradientReducer
from halay._operations import ReduceOp
from halay._process_set import ProcessSet, global_process_set
from halay.keras._optimizer import trainable_weights_of
from halay.tensorflow._compression import Compression


class _DistributedTape(tf.GradientTape):
    """Shares the state of another tape, which may have recorded already, or may record later."""

    __slots__ = ("_plain", "_reducer")

    def __init__(self, tape: Any, reducer: GradientReducer) -> None:
        self.__dict__ = vars(tape)  # type: ignore[misc]
        self._plain: Any = getattr(tape, "_plain", tape)
        self._reducer = reducer

    def register_local_source(self, source: Any) -> None:
        """Keeps this source's gradient on its rank."""
        self._reducer.add_local(source)

    @framework.unconverted
    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        use_generic_names: bool = False,
        unconnected_gradients: Any = tf.UnconnectedGradients.NONE,
    ) -> Any:
        own = self._plain.gradient(target, sources, output_gradients, unconnected_gradients)
        reduced = self._reducer.reduce(tf.nest.flatten(own), tf.nest.flatten(sources))
        return tf.nest.pack_sequence_as(own, reduced)

    def get_local_and_global_gradients(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        use_generic_names: bool = False,
    ) -> tuple[list[tuple[Any, Any]], list[tuple[Any, Any]]]:
        """Returns (source, gradient) pairs: first those of the local sources, then the others."""
        gradients = tf.nest.flatten(self.gradient(target, sources, output_gradients))
        pairs = list(zip(tf.nest.flatten(sources), gradients, strict=True))
        local = [pair for pair in pairs if self._reducer.is_local(pair[0])]
        return local, [pair for pair in pairs if not self._reducer.is_local(pair[0])]


@framework.unconverted
def DistributedGradientTape(
    gradtape: Any,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Compressor = Compression.none,
    sparse_as_dense: bool = False,
    op: int = ReduceOp.Average,
    gradient_predivide_factor: float = 1.0,
    num_groups: int = 0,
    groups: Any = None,
    process_set: ProcessSet = global_process_set,
    scale_local_gradients: bool = True,
) -> _DistributedTape:
    """Returns a tape whose `gradient` reduces the gradients of `gradtape` over the ranks.

    All gradients travel in one operation, so the devices and the groups have no effect.
    """
    reduction = gradient_reduction(op, gradient_predivide_factor)
    exchange = Exchange(process_set, reduction, compression, sparse_as_dense)
    return _DistributedTape(gradtape, GradientReducer(framework, exchange, scale_local_gradients))


@framework.unconverted
def PartialDistributedGradientTape(
    gradtape: Any,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Compressor = Compression.none,
    sparse_as_dense: bool = False,
    op: int = ReduceOp.Average,
    gradient_predivide_factor: float = 1.0,
    num_groups: int = 0,
    groups: Any = None,
    process_set: ProcessSet = global_process_set,
    local_layers: Any = None,
    scale_local_gradients: bool = True,
) -> _DistributedTape:
    """Like `DistributedGradientTape`, but the gradients of `local_layers` stay on their rank."""
    tape = DistributedGradientTape(
        gradtape,
        compression=compression,
        sparse_as_dense=sparse_as_dense,
        op=op,
        gradient_predivide_factor=gradient_predivide_factor,
        process_set=process_set,
        scale_local_gradients=scale_local_gradients,
    )
    for weight in trainable_weights_of(local_layers):
        tape.register_local_source(weight)
    return tape
