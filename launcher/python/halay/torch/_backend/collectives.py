"""torch.distributed's collectives, each as one of halay's operations.

The result of each is the list of its outputs, which it has filled.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from halay import _native, _operations
from halay._handles import PendingOperation
from halay._operations import ReduceOp, Reduction
from halay._process_set import Membership
from halay._torch_adapter import concatenate
from halay.torch._sparse import start_sparse

_REDUCTIONS = {
    "SUM": Reduction(ReduceOp.Sum),
    "AVG": Reduction(ReduceOp.Average),
    "MIN": Reduction(ReduceOp.Min),
    "MAX": Reduction(ReduceOp.Max),
    "PRODUCT": Reduction(ReduceOp.Product),
}
_BITWISE = {"BAND": torch.bitwise_and, "BOR": torch.bitwise_or, "BXOR": torch.bitwise_xor}


def _reduction(op: dist.ReduceOp) -> Reduction:
    given: Any = op
    name = given.op.name
    if name == "PREMUL_SUM":
        return Reduction(ReduceOp.Sum, prescale=float(given.__getstate__()[1]))
    if name not in _REDUCTIONS:
        raise ValueError(f"halay has {name} only in all_reduce")
    return _REDUCTIONS[name]


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0].detach().reshape(-1) if len(tensors) == 1 else concatenate(tensors)


def _fill(outputs: Sequence[Tensor], flat: Tensor) -> list[Tensor]:
    for output, part in zip(outputs, flat.split([each.numel() for each in outputs]), strict=True):
        output.data.copy_(part.view(output.shape))
    return list(outputs)


def _require_fit(call: str, outputs: Sequence[Tensor], like: Tensor, elements: int) -> None:
    found = sum(output.numel() for output in outputs)
    if found != elements or any(output.dtype != like.dtype for output in outputs):
        dtypes = " and ".join(sorted({str(output.dtype) for output in outputs}))
        raise ValueError(
            f"{call} gives {elements} elements of {like.dtype}, but its output has {found} of "
            f"{dtypes}"
        )


def _one_for_each_rank(call: str, member: Membership, tensors: Sequence[Tensor]) -> list[int]:
    """Returns the tensors' element counts."""
    if len(tensors) != member.size:
        raise ValueError(f"{call} takes a list of {member.size} tensors, not {len(tensors)}")
    return [tensor.numel() for tensor in tensors]


def allreduce(member: Membership, tensors: list[Tensor], op: Any) -> PendingOperation:
    if tensors[0].is_sparse:
        [tensor] = tensors
        return start_sparse(
            member, tensor, None, _reduction(op).op, lambda total: [tensor.copy_(total.coalesce())]
        )
    if (name := op.op.name) not in _BITWISE:
        return _operations.allreduce(member, tensors, None, _reduction(op), True)

    def combine(results: list[Any]) -> list[Tensor]:
        [(terms, _)] = results
        return _fill(tensors, functools.reduce(_BITWISE[name], terms))

    return _operations.allgather(member, [_flat(tensors)[None]], None, combine, f" for {name}")


def reduce(member: Membership, tensors: list[Tensor], op: Any, root: int) -> PendingOperation:
    suffix = f" for a reduce to rank {member.ranks[root]}"
    in_place = member.rank == root
    return _operations.allreduce(
        member, tensors, None, _reduction(op), in_place, lambda _: tensors, suffix
    )


def broadcast(member: Membership, tensors: list[Tensor], root: int) -> PendingOperation:
    return _operations.grouped_broadcast(member, tensors, member.ranks[root], None, True, list)


def allgather(
    member: Membership, outputs: Sequence[Sequence[Tensor]], inputs: Sequence[Tensor]
) -> PendingOperation:
    """Each input has a list of outputs: one for each rank, or one for them all."""
    descriptions = []
    for own, tensor in zip(outputs, inputs, strict=True):
        if len(own) == 1:
            _require_fit("all_gather", own, tensor, tensor.numel() * member.size)
            sizes = [tensor.numel()]
        else:
            sizes = _one_for_each_rank("all_gather", member, own)
            _require_fit("all_gather", [own[member.rank]], tensor, tensor.numel())
        descriptions.append(str(sizes[0] if len(set(sizes)) == 1 else sizes))

    def fill(results: list[Any]) -> list[Tensor]:
        pairs = zip(outputs, results, strict=True)
        return [output for own, (flat, _) in pairs for output in _fill(own, flat)]

    suffix = f" with {' and '.join(descriptions)} elements from each rank"
    return _operations.allgather(member, [_flat([each]) for each in inputs], None, fill, suffix)


def reduce_scatter(
    member: Membership, outputs: Sequence[Tensor], inputs: Sequence[Sequence[Tensor]], op: Any
) -> PendingOperation:
    """Each output has a list of inputs: one for each rank, or one for them all."""
    shares = []
    for output, own in zip(outputs, inputs, strict=True):
        if len(own) == 1 and own[0].numel() % member.size:
            raise ValueError(f"{own[0].numel()} elements do not divide among {member.size} ranks")
        even = [own[0].numel() // member.size] * member.size
        shares.append(even if len(own) == 1 else _one_for_each_rank("reduce_scatter", member, own))
        _require_fit("reduce_scatter", [output], own[0], shares[-1][member.rank])

    def fill(results: list[Tensor]) -> list[Tensor]:
        return [_fill([output], flat)[0] for output, flat in zip(outputs, results, strict=True)]

    flats = list(map(_flat, inputs))
    return _operations.reducescatter(member, flats, None, _reduction(op), fill, shares)


def _exchange(
    member: Membership,
    outputs: Sequence[Tensor],
    expected: list[int],
    flat: Tensor,
    sent: list[int],
    purpose: str,
) -> PendingOperation:
    """Sends `sent[r]` elements to rank r, and receives `expected[r]` from it."""
    _require_fit(purpose.split()[0], outputs, flat, sum(expected))

    def fill(results: list[Any]) -> list[Tensor]:
        [(received, counts)] = results
        for rank, count, room in zip(member.ranks, counts, expected, strict=True):
            if count != room:
                raise _native.HorovodInternalError(
                    f"ranks disagree on all_to_all: rank {rank} sends {count} elements, but rank "
                    f"{member.ranks[member.rank]} expects {room}"
                )
        return _fill(outputs, received) if outputs else []

    return _operations.alltoall(member, flat, sent, None, fill, f" for {purpose}")


def _only_at(member: Membership, root: int, count: int) -> list[int]:
    return [count if rank == root else 0 for rank in range(member.size)]


def gather(
    member: Membership, outputs: list[Tensor], tensor: Tensor, root: int
) -> PendingOperation:
    count = tensor.numel()
    expected = [count if member.rank == root else 0] * member.size
    purpose = f"gather of {count} elements to rank {member.ranks[root]}"
    sent = _only_at(member, root, count)
    return _exchange(member, outputs, expected, _flat([tensor]), sent, purpose)


def scatter(
    member: Membership, output: Tensor, inputs: list[Tensor], root: int
) -> PendingOperation:
    count = output.numel()
    sent = _one_for_each_rank("scatter", member, inputs) if inputs else [0] * member.size
    flat = _flat(inputs) if inputs else output.new_empty(0)
    purpose = f"scatter of {count} elements from rank {member.ranks[root]}"
    return _exchange(member, [output], _only_at(member, root, count), flat, sent, purpose)


def alltoall(member: Membership, outputs: list[Tensor], inputs: list[Tensor]) -> PendingOperation:
    expected, sent = (_one_for_each_rank("all_to_all", member, each) for each in (outputs, inputs))
    return _exchange(member, outputs, expected, _flat(inputs), sent, "all_to_all")


def alltoall_single(
    member: Membership,
    output: Tensor,
    tensor: Tensor,
    output_rows: list[int],
    input_rows: list[int],
) -> PendingOperation:
    def elements(whole: Tensor, rows: list[int]) -> list[int]:
        rows = rows or [len(whole) // member.size] * member.size
        if len(rows) != member.size or sum(rows) != len(whole):
            raise ValueError(f"{len(whole)} rows do not split into {member.size} parts as {rows}")
        return [count * whole.shape[1:].numel() for count in rows]

    expected, sent = elements(output, output_rows), elements(tensor, input_rows)
    return _exchange(member, [output], expected, _flat([tensor]), sent, "all_to_all")


def barrier(member: Membership) -> PendingOperation:
    return PendingOperation(member, _native.Kind.barrier, None, finish=lambda _: [])
