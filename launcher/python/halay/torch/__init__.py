"""The interface of horovod.torch: `import halay.torch as hvd`."""

from halay import numpy as _shared
from halay.numpy import *  # noqa: F403
from halay.torch import elastic
from halay.torch._broadcasts import broadcast_optimizer_state, broadcast_parameters
from halay.torch._ddp_hook import allreduce_hook
from halay.torch._optimizer import DistributedOptimizer
from halay.torch._sparse import sparse_allreduce_async
from halay.torch._sync_batch_norm import SyncBatchNorm

__all__ = [
    "DistributedOptimizer",
    "SyncBatchNorm",
    "allreduce_hook",
    "broadcast_optimizer_state",
    "broadcast_parameters",
    "elastic",
    "sparse_allreduce_async",
]
__all__ += _shared.__all__
