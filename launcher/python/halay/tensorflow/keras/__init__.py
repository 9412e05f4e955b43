"""The interface of horovod.tensorflow.keras: `import halay.tensorflow.keras as hvd`.

It is `halay.keras`, but for the order of `DistributedOptimizer`'s parameters.
"""

import sys
from typing import Any

import halay.keras
from halay._common_names import *  # noqa: F403
from halay._compression import Compressor
from halay._operations import ReduceOp
from halay._process_set import ProcessSet, global_process_set
from halay.keras import *  # noqa: F403
from halay.keras import Compression, callbacks, elastic

__all__ = list(halay.keras.__all__)

# These let a script import the two as submodules of this package.
sys.modules[f"{__name__}.callbacks"] = callbacks
sys.modules[f"{__name__}.elastic"] = elastic


def DistributedOptimizer(  # type: ignore[no-redef]
    optimizer: Any,
    name: str | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Compressor = Compression.none,
    sparse_as_dense: bool = False,
    gradient_predivide_factor: float = 1.0,
    op: int = ReduceOp.Average,
    backward_passes_per_step: int = 1,
    average_aggregated_gradients: bool = False,
    num_groups: int = 0,
    groups: Any = None,
    process_set: ProcessSet = global_process_set,
    scale_local_gradients: bool = True,
) -> Any:
    """Changes `optimizer` to apply the gradients of all ranks, and returns it."""
    return halay.keras.DistributedOptimizer(
        optimizer,
        compression=compression,
        sparse_as_dense=sparse_as_dense,
        gradient_predivide_factor=gradient_predivide_factor,
        op=op,
        backward_passes_per_step=backward_passes_per_step,
        average_aggregated_gradients=average_aggregated_gradients,
        process_set=process_set,
        scale_local_gradients=scale_local_gradients,
    )
