"""The public collectives on TensorFlow's tensors, with Horovod's parameters.

All are differentiable. The `device_*` parameters have no effect, since values pass through the
host.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from halay import _data_movement
from halay._compression import Compressor
from halay._exchange import Exchange
from halay._frameworks import tensorflow as framework
from halay._gradients import reduce_sparse
from halay._operations import ReduceOp
from halay._process_set import ProcessSet, global_process_set
from halay._reductions import reduction_of
from halay._traced_collectives import TracedCollectives
from halay.tensorflow._compression import Compression


@contextlib.contextmanager
def _collectives(process_set: ProcessSet, ignore_name_scope: bool) -> Iterator[TracedCollectives]:
    """Only the graph of a session takes names from its scopes."""
    leaves_scope = ignore_name_scope and not tf.compat.v1.executing_eagerly_outside_functions()
    graph = tf.compat.v1.get_default_graph()
    with graph.name_scope(None) if leaves_scope else contextlib.nullcontext():
        yield TracedCollectives(framework, process_set)


def _tensors(values: Sequence[Any]) -> list[Any]:
    return list(map(tf.convert_to_tensor, values))


@framework.unconverted
def grouped_allreduce(
    tensors: Sequence[Any],
    average: bool | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Compressor = Compression.none,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
    ignore_name_scope: bool = False,
    name: str | None = None,
) -> list[Any]:
    """Runs `allreduce` on several tensors as one operation."""
    reduction = reduction_of(average, op, prescale_factor, postscale_factor)
    exchange = Exchange(process_set, reduction, compression, sparse_as_dense=False)
    dense = _tensors([each for each in tensors if not framework.is_sparse(each)])
    sparse = [(each, None) for each in tensors if framework.is_sparse(each)]
    with _collectives(process_set, ignore_name_scope) as collectives:
        reduced = iter(collectives.allreduce(dense, name, reduction, compression) if dense else ())
        gathered = iter(reduce_sparse(framework, exchange, sparse, name) if sparse else ())
    return [next(gathered if framework.is_sparse(each) else reduced) for each in tensors]


@framework.unconverted
def allreduce(
    tensor: Any,
    average: bool | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Compressor = Compression.none,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
    ignore_name_scope: bool = False,
) -> Any:
    """Returns the average over the ranks, or the reduction that `op` names.

    The result for `tf.IndexedSlices` has the entries of all ranks.
    """
    scales = prescale_factor, postscale_factor
    return grouped_allreduce(
        [tensor], average, "", "", compression, op, *scales, process_set, ignore_name_scope, name
    )[0]


@framework.unconverted
def grouped_allgather(
    tensors: Sequence[Any],
    name: str | None = None,
    ignore_name_scope: bool = False,
    process_set: ProcessSet = global_process_set,
) -> list[Any]:
    """Runs `allgather` on several tensors as one operation."""
    with _collectives(process_set, ignore_name_scope) as collectives:
        return collectives.allgather(_tensors(tensors), name)


@framework.unconverted
def allgather(
    tensor: Any,
    name: str | None = None,
    ignore_name_scope: bool = False,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Concatenates the ranks' tensors along dimension 0, whose size may differ between ranks."""
    return grouped_allgather([tensor], name, ignore_name_scope, process_set)[0]


@framework.unconverted
def broadcast(
    tensor: Any,
    root_rank: int,
    name: str | None = None,
    ignore_name_scope: bool = False,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Returns the tensor of `root_rank`, which is a rank of the job, not of the process set."""
    with _collectives(process_set, ignore_name_scope) as collectives:
        return collectives.broadcast(_tensors([tensor]), root_rank, name)[0]


@framework.unconverted
def alltoall(
    tensor: Any,
    splits: Any = None,
    name: str | None = None,
    ignore_name_scope: bool = False,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Sends each rank a share of the rows, and returns the rows that the ranks send to this one.

    The shares are equal, unless `splits` gives a row count for each rank. With `splits`, the result
    is a pair: the tensor, and the number of rows that came from each rank.
    """
    counts = None if splits is None else tf.convert_to_tensor(splits)
    with _collectives(process_set, ignore_name_scope) as collectives:
        result, rows = collectives.alltoall(tf.convert_to_tensor(tensor), counts, name)
    return result if splits is None else (result, rows)


@framework.unconverted
def grouped_reducescatter(
    tensors: Sequence[Any],
    device_dense: str = "",
    compression: Compressor = Compression.none,
    op: int = ReduceOp.Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> list[Any]:
    """Runs `reducescatter` on several tensors as one operation."""
    reduction = reduction_of(None, op, prescale_factor, postscale_factor)
    with _collectives(process_set, False) as collectives:
        return collectives.reducescatter(_tensors(tensors), None, reduction, compression)


@framework.unconverted
def reducescatter(
    tensor: Any,
    device_dense: str = "",
    compression: Compressor = Compression.none,
    op: int = ReduceOp.Average,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
    ignore_name_scope: bool = False,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Any:
    """Returns this rank's rows of the reduced tensor. The lowest ranks get any remaining rows."""
    reduction = reduction_of(None, op, prescale_factor, postscale_factor)
    with _collectives(process_set, ignore_name_scope) as collectives:
        return collectives.reducescatter(_tensors([tensor]), name, reduction, compression)[0]


@framework.unconverted
def join() -> Any:
    """Contributes zeros to the other ranks' allreduces until all ranks have called `join`.

    Returns the rank that called it last.
    """
    if not framework.is_tracing():
        return tf.constant(_data_movement.join())
    [last] = framework.in_order(lambda: np.int32(_data_movement.join()), [], [tf.int32])
    return tf.ensure_shape(last, [])
