"""The public forms of allreduce and reducescatter, with Horovod's parameters.

A trailing underscore means in place. An `_async` form returns a handle for `synchronize`. The other
forms are differentiable.
"""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any, TypeVar

from halay import _operations
from halay._compression import Compression, Compressor
from halay._data_movement import grouped_allgather
from halay._handles import handle_of
from halay._operations import ReduceOp, Reduction
from halay._process_set import ProcessSet, global_process_set, membership_in
from halay._tensor_adapter import Transform

T = TypeVar("T")
_only = itemgetter(0)


def reduction_of(average: Any, op: int | None, prescale: float, postscale: float) -> Reduction:
    if average is not None:
        if op is not None:
            raise ValueError("give either op or average, not both")
        # A call such as allreduce(tensor, hvd.Sum) passes its op in the position of `average`.
        op = average if isinstance(average, ReduceOp) else ReduceOp["Average" if average else "Sum"]
    return Reduction(ReduceOp(op or 0), prescale, postscale)


def _compressed(
    forward: Transform, backward: Transform, tensors: Sequence[T], compression: Compressor
) -> list[T]:
    pairs = [compression.compress(tensor) for tensor in tensors]
    sent = [tensor for tensor, _ in pairs]
    results = _operations.adapter_of_group(sent).with_gradient(forward, backward, sent)
    return [compression.decompress(got, ctx) for got, (_, ctx) in zip(results, pairs, strict=True)]


def _differentiable_allreduce(
    tensors: Sequence[T],
    name: str | None,
    reduction: Reduction,
    process_set: ProcessSet,
    compression: Compressor = Compression.none,
) -> list[T]:
    member = membership_in(process_set)
    return _compressed(
        lambda given: _operations.allreduce(member, given, name, reduction, False).result(),
        lambda gradients: _differentiable_allreduce(gradients, None, reduction, process_set),
        tensors,
        compression,
    )


def allreduce(
    tensor: T,
    average: bool | None = None,
    name: str | None = None,
    compression: Compressor = Compression.none,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> T:
    """Returns the average over the ranks, or the reduction that `op` names."""
    reduction = reduction_of(average, op, prescale_factor, postscale_factor)
    return _differentiable_allreduce([tensor], name, reduction, process_set, compression)[0]


def allreduce_(
    tensor: T,
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> T:
    """Runs `allreduce` in place."""
    reduction = reduction_of(average, op, prescale_factor, postscale_factor)
    _operations.allreduce(membership_in(process_set), [tensor], name, reduction, True).result()
    return tensor


def allreduce_async(
    tensor: object,
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> int:
    """Starts an `allreduce`."""
    reduction = reduction_of(average, op, prescale_factor, postscale_factor)
    member = membership_in(process_set)
    return handle_of(_operations.allreduce(member, [tensor], name, reduction, False, _only))


def allreduce_async_(
    tensor: object,
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> int:
    """Starts an `allreduce_`."""
    reduction = reduction_of(average, op, prescale_factor, postscale_factor)
    member = membership_in(process_set)
    return handle_of(_operations.allreduce(member, [tensor], name, reduction, True, _only))


def grouped_allreduce(
    tensors: Sequence[T],
    average: bool | None = None,
    name: str | None = None,
    compression: Compressor = Compression.none,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> list[T]:
    """Runs `allreduce` on several tensors as one operation."""
    reduction = reduction_of(average, op, prescale_factor, postscale_factor)
    return _differentiable_allreduce(tensors, name, reduction, process_set, compression)


def grouped_allreduce_(
    tensors: Sequence[T],
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> list[T]:
    """Runs `grouped_allreduce` in place."""
    reduction = reduction_of(average, op, prescale_factor, postscale_factor)
    _operations.allreduce(membership_in(process_set), tensors, name, reduction, True).result()
    return list(tensors)


def grouped_allreduce_async(
    tensors: Sequence[object],
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> int:
    """Starts a `grouped_allreduce`."""
    reduction = reduction_of(average, op, prescale_factor, postscale_factor)
    member = membership_in(process_set)
    return handle_of(_operations.allreduce(member, list(tensors), name, reduction, False))


def grouped_allreduce_async_(
    tensors: Sequence[object],
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> int:
    """Starts a `grouped_allreduce_`."""
    reduction = reduction_of(average, op, prescale_factor, postscale_factor)
    member = membership_in(process_set)
    return handle_of(_operations.allreduce(member, list(tensors), name, reduction, True))


def grouped_reducescatter(
    tensors: Sequence[T],
    name: str | None = None,
    compression: Compressor = Compression.none,
    op: int = ReduceOp.Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> list[T]:
    """Runs `reducescatter` on several tensors as one operation."""
    member = membership_in(process_set)
    reduction = reduction_of(None, op, prescale_factor, postscale_factor)
    # This factor reproduces Horovod's gradient, which is the rank count times the gradient of the
    # sum of all ranks' losses.
    factor = prescale_factor * postscale_factor * (member.size if op == ReduceOp.Sum else 1)
    return _compressed(
        lambda given: _operations.reducescatter(member, given, name, reduction, list).result(),
        lambda parts: grouped_allgather([part * factor for part in parts], None, process_set),
        tensors,
        compression,
    )


def reducescatter(
    tensor: T,
    name: str | None = None,
    compression: Compressor = Compression.none,
    op: int = ReduceOp.Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> T:
    """Returns this rank's rows of the reduced tensor. The lowest ranks get any remaining rows."""
    scales = prescale_factor, postscale_factor
    return grouped_reducescatter([tensor], name, compression, op, process_set, *scales)[0]


def reducescatter_async(
    tensor: object,
    name: str | None = None,
    op: int = ReduceOp.Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> int:
    """Starts a `reducescatter`."""
    member = membership_in(process_set)
    reduction = reduction_of(None, op, prescale_factor, postscale_factor)
    return handle_of(_operations.reducescatter(member, [tensor], name, reduction, _only))


def grouped_reducescatter_async(
    tensors: Sequence[object],
    name: str | None = None,
    op: int = ReduceOp.Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> int:
    """Starts a `grouped_reducescatter`."""
    member = membership_in(process_set)
    reduction = reduction_of(None, op, prescale_factor, postscale_factor)
    return handle_of(_operations.reducescatter(member, tensors, name, reduction, list))
