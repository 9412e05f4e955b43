"""The public `DistributedOptimizer` function, for Keras and `tf.compat.v1` optimizers."""

from typing import Any

import tensorflow as tf

from halay._compression import Compressor
from halay._exchange import Exchange, check_pass_count, gradient_reduction
from halay._frameworks import tensorflow as framework
from halay._gradients import GradientReducer
from halay._operations import ReduceOp
from halay._process_set import ProcessSet, global_process_set
from halay.keras._distributed import distribute
from halay.tensorflow._compression import Compression
from halay.tensorflow._v1_optimizers import (
    AccumulatingGradients,
    CombiningUpdates,
    ReducingGradients,
)


def DistributedOptimizer(
    optimizer: Any,
    name: str | None = None,
    use_locking: bool = False,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Compressor = Compression.none,
    sparse_as_dense: bool = False,
    backward_passes_per_step: int = 1,
    op: int = ReduceOp.Average,
    gradient_predivide_factor: float = 1.0,
    average_aggregated_gradients: bool = False,
    num_groups: int = 0,
    groups: Any = None,
    process_set: ProcessSet = global_process_set,
    scale_local_gradients: bool = True,
) -> Any:
    """Returns an optimizer that applies the gradients of all ranks.

    A Keras optimizer is changed in place, and a `tf.compat.v1` optimizer is wrapped. All gradients
    travel in one operation, so the devices and the groups have no effect.
    """
    reduction = gradient_reduction(op, gradient_predivide_factor)
    exchange = Exchange(process_set, reduction, compression, sparse_as_dense)
    passes, averages = backward_passes_per_step, average_aggregated_gradients
    check_pass_count(passes)
    if not isinstance(optimizer, tf.compat.v1.train.Optimizer):
        return distribute(optimizer, exchange, passes, averages, scale_local_gradients)

    given = (
        optimizer,
        GradientReducer(framework, exchange, scale_local_gradients),
        name,
        use_locking,
    )
    if passes == 1:
        return CombiningUpdates(*given) if op == ReduceOp.Adasum else ReducingGradients(*given)
    if op == ReduceOp.Adasum:
        raise ValueError("Adasum cannot be combined with backward_passes_per_step")
    return AccumulatingGradients(*given, passes=passes, averages_passes=averages)
