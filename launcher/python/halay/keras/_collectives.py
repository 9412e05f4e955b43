"""The collectives of Horovod's Keras modules. They take numbers, arrays or tensors."""

from typing import Any

from halay._compression import Compressor
from halay._operations import ReduceOp
from halay._process_set import global_process_set
from halay._reductions import reduction_of
from halay._traced_collectives import TracedCollectives
from halay.keras._backend import Compression, as_tensor, framework


def _collectives() -> TracedCollectives:
    return TracedCollectives(framework, global_process_set)


@framework.unconverted
def allreduce(
    value: Any,
    name: str | None = None,
    average: bool | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    op: int | None = None,
    compression: Compressor = Compression.none,
) -> Any:
    """Returns the average over the ranks, or the reduction that `op` names."""
    reduction = reduction_of(average, op, prescale_factor, postscale_factor)
    tensor = as_tensor(value)
    return _collectives().allreduce([tensor], name, reduction, compression)[0]


@framework.unconverted
def allgather(value: Any, name: str | None = None) -> Any:
    """Concatenates the ranks' values along dimension 0, whose size may differ between ranks."""
    return _collectives().allgather([as_tensor(value)], name)[0]


@framework.unconverted
def broadcast(value: Any, root_rank: int, name: str | None = None) -> Any:
    """Returns the value of `root_rank`."""
    return _collectives().broadcast([as_tensor(value)], root_rank, name)[0]


@framework.unconverted
def reducescatter(value: Any, name: str | None = None, op: int = ReduceOp.Average) -> Any:
    """Returns this rank's rows of the reduced value. The lowest ranks get any remaining rows."""
    tensor, reduction = as_tensor(value), reduction_of(None, op, 1, 1)
    return _collectives().reducescatter([tensor], name, reduction, Compression.none)[0]


def broadcast_global_variables(root_rank: int) -> None:
    """Raises RuntimeError, since Keras 3 keeps no list of all variables."""
    raise RuntimeError(
        "Keras 3 has no global variables; give callbacks.BroadcastGlobalVariablesCallback to fit()"
    )
