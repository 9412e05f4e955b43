"""The interface of horovod.keras, on any back end of Keras 3: `import halay.keras as hvd`."""

from halay import _common_names
from halay._common_names import *  # noqa: F403
from halay._objects import allgather_object, broadcast_object
from halay.keras import callbacks, elastic
from halay.keras._backend import Compression
from halay.keras._collectives import (
    allgather,
    allreduce,
    broadcast,
    broadcast_global_variables,
    reducescatter,
)
from halay.keras._optimizer import DistributedOptimizer, PartialDistributedOptimizer, load_model
from halay.keras._sync_batch_norm import SyncBatchNormalization

__all__ = [
    "Compression",
    "DistributedOptimizer",
    "PartialDistributedOptimizer",
    "SyncBatchNormalization",
    "allgather",
    "allgather_object",
    "allreduce",
    "broadcast",
    "broadcast_global_variables",
    "broadcast_object",
    "callbacks",
    "elastic",
    "load_model",
    "reducescatter",
]
__all__ += _common_names.__all__
