"""The public collectives that reduce nothing: allgather, broadcast, alltoall, barrier and join.

As in `_reductions`, a trailing underscore means in place, and an `_async` form returns a handle.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

from halay import _native, _operations
from halay._adapter_registry import adapter_of
from halay._handles import PendingOperation, handle_of
from halay._job import current_job
from halay._operations import Reduction, rows_of
from halay._process_set import Membership, ProcessSet, global_process_set, membership_in

T = TypeVar("T")


def _averaged(member: Membership, gradients: Sequence[Any]) -> list[Any]:
    """Averages gradients over the ranks. The result can be differentiated again."""
    return adapter_of(gradients[0]).with_gradient(
        lambda given: _operations.allreduce(member, given, None, Reduction(), False).result(),
        lambda given: _averaged(member, given),
        gradients,
    )


def grouped_allgather(
    tensors: Sequence[T], name: str | None = None, process_set: ProcessSet = global_process_set
) -> list[T]:
    """Runs `allgather` on several tensors as one operation."""
    member = membership_in(process_set)
    places: list[tuple[slice, Any]] = []

    def forward(given: Sequence[Any]) -> list[Any]:
        results = _operations.allgather(member, given, name, list).result()
        for tensor, (_, rows) in zip(given, results, strict=True):
            places.append((rows_of(member.rank, rows), tensor.shape))
        return [gathered for gathered, _ in results]

    def backward(gradients: Sequence[Any]) -> list[Any]:
        pairs = zip(_averaged(member, gradients), places, strict=True)
        return [gradient[rows].reshape(shape) for gradient, (rows, shape) in pairs]

    return _operations.adapter_of_group(tensors).with_gradient(forward, backward, tensors)


def allgather(
    tensor: T, name: str | None = None, process_set: ProcessSet = global_process_set
) -> T:
    """Concatenates the ranks' tensors along dimension 0, whose size may differ between ranks."""
    return grouped_allgather([tensor], name, process_set)[0]


def allgather_async(
    tensor: object, name: str | None = None, process_set: ProcessSet = global_process_set
) -> int:
    """Starts an `allgather`."""
    member = membership_in(process_set)
    return handle_of(_operations.allgather(member, [tensor], name, lambda got: got[0][0]))


def grouped_allgather_async(
    tensors: Sequence[object], name: str | None = None, process_set: ProcessSet = global_process_set
) -> int:
    """Starts a `grouped_allgather`."""
    member = membership_in(process_set)
    return handle_of(
        _operations.allgather(member, tensors, name, lambda got: [tensor for tensor, _ in got])
    )


def broadcast(
    tensor: T, root_rank: int, name: str | None = None, process_set: ProcessSet = global_process_set
) -> T:
    """Returns the tensor of `root_rank`, which is a rank of the job, not of the process set."""
    member = membership_in(process_set)
    is_root = current_job().rank == root_rank
    results: list[T] = adapter_of(tensor).with_gradient(
        lambda given: [_operations.broadcast(member, given[0], root_rank, name, False).result()],
        lambda gradients: [mean * is_root for mean in _averaged(member, gradients)],
        [tensor],
    )
    return results[0]


def broadcast_(
    tensor: T, root_rank: int, name: str | None = None, process_set: ProcessSet = global_process_set
) -> T:
    """Runs `broadcast` in place."""
    _operations.broadcast(membership_in(process_set), tensor, root_rank, name, True).result()
    return tensor


def broadcast_async(
    tensor: object,
    root_rank: int,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> int:
    """Starts a `broadcast`."""
    member = membership_in(process_set)
    return handle_of(_operations.broadcast(member, tensor, root_rank, name, False))


def broadcast_async_(
    tensor: object,
    root_rank: int,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> int:
    """Starts a `broadcast_`."""
    member = membership_in(process_set)
    return handle_of(_operations.broadcast(member, tensor, root_rank, name, True))


def alltoall(
    tensor: Any,
    splits: Any = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Sends each rank a share of the rows, and returns the rows that the ranks send to this one.

    The shares are equal, unless `splits` gives a row count for each rank. With `splits`, the result
    is a pair: the tensor, and the number of rows that came from each rank.
    """
    member = membership_in(process_set)
    adapter = adapter_of(tensor)
    rows: list[int] = []

    def forward(given: Sequence[Any]) -> list[Any]:
        [(result, rows[:])] = _operations.alltoall(member, given[0], splits, name, list).result()
        return [result]

    [result] = adapter.with_gradient(
        forward, lambda gradients: alltoall(gradients[0], rows, None, process_set)[:1], [tensor]
    )
    return result if splits is None else (result, adapter.int32_tensor(rows))


def alltoall_async(
    tensor: object,
    splits: Any = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> int:
    """Starts an `alltoall`. Its result is always a pair of the tensor and the row counts."""
    member = membership_in(process_set)
    int32_tensor = adapter_of(tensor).int32_tensor
    return handle_of(
        _operations.alltoall(
            member, tensor, splits, name, lambda got: (got[0][0], int32_tensor(got[0][1]))
        )
    )


def barrier(process_set: ProcessSet = global_process_set) -> None:
    """Returns when all ranks of the set have called it."""
    PendingOperation(membership_in(process_set), _native.Kind.barrier, None).result()


def join(device: int = -1) -> int:
    """Contributes zeros to the other ranks' allreduces until all ranks have called `join`.

    Returns the rank that called it last. If this rank has used no GPU yet, `device` names the one
    for the zeros of an allreduce on GPUs.
    """
    member = membership_in(global_process_set)
    if device >= 0:
        member.channel.prefer_gpu(device)
    outcome = member.channel.join().wait()
    if outcome.failure:
        raise _native.HorovodInternalError(outcome.failure)
    member.restart_names()  # The ranks have submitted different numbers of unnamed operations.
    return outcome.last_to_join
