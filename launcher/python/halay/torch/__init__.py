"""The interface of horovod.torch: `import halay.torch as hvd`."""

# PyTorch is imported first, since it may need a newer C++ library than the one halay would load.
import torch as _torch  # noqa: F401

from halay import numpy as _shared
from halay._common_names import *  # noqa: F403
from halay.numpy import *  # noqa: F403
from halay.torch import _backend, _compile, _dataloader_signals, elastic
from halay.torch._broadcasts import broadcast_optimizer_state, broadcast_parameters
from halay.torch._ddp_hook import allreduce_hook
from halay.torch._join import join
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
    "join",
    "sparse_allreduce_async",
]
__all__ += [name for name in _shared.__all__ if name != "join"]

_compile.keep_collectives_eager(globals())
_dataloader_signals.shield_from_stop_signals()
_backend.register()
