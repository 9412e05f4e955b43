"""One implementation of each collective, on which all the public forms are built."""

import enum
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any, cast

from halay import _native
from halay._adapter_registry import adapter_of
from halay._handles import PendingOperation
from halay._native import Kind
from halay._process_set import Membership
from halay._tensor_adapter import DtypeKind, GpuTensorAdapter, TensorAdapter

#: Builds the caller's result from a list that has one result for each tensor.
Wrap = Callable[[list[Any]], Any]


class ReduceOp(enum.IntEnum):
    Average = 0
    Sum = 1
    Adasum = 2
    Min = 3
    Max = 4
    Product = 5


@dataclass(frozen=True)
class Reduction:
    op: ReduceOp = ReduceOp.Average
    prescale: float = 1.0
    postscale: float = 1.0

    def __str__(self) -> str:
        scaled = self.prescale != 1 or self.postscale != 1
        scales = f", scaled by {float(self.prescale)} and {float(self.postscale)}" if scaled else ""
        return f"({self.op.name}{scales})"

    def native(self, dtype_kinds: set[DtypeKind], ranks: int) -> tuple[_native.Reduction, float]:
        """Returns the native reduction to run, and the factor to multiply its result by."""
        op = self.op
        if op == ReduceOp.Adasum:
            if dtype_kinds != {"float"}:
                raise ValueError("Adasum takes floating-point tensors")
            return _native.Reduction.Sum, self.postscale
        if "complex" in dtype_kinds and op not in (ReduceOp.Sum, ReduceOp.Average):
            raise ValueError(f"{op.name} is not defined for complex tensors")
        if "bool" in dtype_kinds:
            if op == ReduceOp.Average or dtype_kinds != {"bool"}:
                raise ValueError("bool tensors cannot be averaged, nor grouped with other types")
            op = ReduceOp.Max if op == ReduceOp.Sum else op
        if op == ReduceOp.Average and self.postscale != 1 and "integer" in dtype_kinds:
            # Dividing as part of the postscale rounds the integers only once.
            return _native.Reduction.Sum, self.postscale / ranks
        return _native.Reduction[op.name], self.postscale


def adapter_of_group(tensors: Sequence[Any]) -> TensorAdapter:
    if len(tensors) == 0:
        raise ValueError("a group needs at least one tensor")
    adapter = adapter_of(tensors[0])
    if any(adapter_of(tensor) is not adapter for tensor in tensors[1:]):
        raise TypeError("a group cannot mix the tensors or arrays of different frameworks")
    return adapter


def _describe(adapter: TensorAdapter, tensors: Sequence[Any], any_rows: bool = False) -> str:
    def one(tensor: Any) -> str:
        shape = ["any", *tensor.shape[1:]] if any_rows else tensor.shape
        return f"{adapter.dtype_name(tensor)} [{', '.join(map(str, shape))}]"

    place = "the CPU" if adapter.gpu_of(tensors[0]) is None else "a GPU"
    return f"of {' and '.join(map(one, tensors))} on {place}"


def _scaled(adapter: TensorAdapter, works: list[Any], factor: float) -> list[Any]:
    if factor != 1:
        for work in works:
            adapter.scale(work, factor)
    return works


def _stream_for(adapter: TensorAdapter, work: Any) -> Callable[[], int] | None:
    gpu = adapter.gpu_of(work)
    return None if gpu is None else partial(cast(GpuTensorAdapter, adapter).current_stream, gpu)


def allreduce(
    member: Membership,
    tensors: Sequence[Any],
    name: str | None,
    reduction: Reduction,
    in_place: bool,
    wrap: Wrap = list,
    signature_suffix: str = "",
) -> PendingOperation:
    """Submits an allreduce. It fails unless all ranks pass the same `signature_suffix`."""
    adapter = adapter_of_group(tensors)
    adasum = _native.Adasum.no
    if reduction.op == ReduceOp.Adasum:
        on_gpu = adapter.gpu_of(tensors[0]) is not None
        adasum = _native.Adasum.over_hosts if on_gpu else _native.Adasum.over_ranks
    # The prescale works on a copy, so that a failed operation leaves the caller's tensor unchanged.
    copy = not in_place or reduction.prescale != 1
    works = [
        adapter.contiguous(tensor, copy, adasum is not _native.Adasum.no) for tensor in tensors
    ]
    op, postscale = reduction.native({adapter.dtype_kind(work) for work in works}, member.size)
    parts = [
        (adapter.export(work, member.channel, False), [1], _real_count(adapter, work, work.shape))
        for work in _scaled(adapter, works, reduction.prescale)
    ]

    def finish(_: _native.Operation) -> Any:
        pairs = zip(_scaled(adapter, works, postscale), tensors, strict=True)
        return wrap([adapter.as_result(work, tensor, in_place) for work, tensor in pairs])

    signature = f"{reduction} {_describe(adapter, tensors)}{signature_suffix}"
    stream = _stream_for(adapter, works[0])
    return PendingOperation(
        member, Kind.allreduce, name, signature, parts, finish, op, adasum, stream=stream
    )


def _real_count(adapter: TensorAdapter, work: Any, shape: Sequence[int]) -> int:
    """Returns how many real numbers `shape` holds. A complex element counts as two."""
    return math.prod(shape) * (2 if adapter.dtype_kind(work) == "complex" else 1)


def reducescatter(
    member: Membership,
    tensors: Sequence[Any],
    name: str | None,
    reduction: Reduction,
    wrap: Wrap,
    given_shares: Sequence[list[int]] = (),
) -> PendingOperation:
    """`given_shares` has each rank's row count for each tensor. The default is `row_shares`."""
    adapter = adapter_of_group(tensors)
    if reduction.op == ReduceOp.Adasum:
        raise _native.HorovodInternalError("reducescatter does not take Adasum")
    if any(tensor.ndim == 0 for tensor in tensors):
        raise ValueError("reducescatter cannot split a scalar")
    works = [adapter.contiguous(tensor, True) for tensor in tensors]
    op, postscale = reduction.native({adapter.dtype_kind(work) for work in works}, member.size)
    even_shares = [row_shares(len(work), member.size) for work in works]
    shares = list(given_shares) or even_shares
    parts = [
        (
            adapter.export(work, member.channel, False),
            rows,
            _real_count(adapter, work, work.shape[1:]),
        )
        for work, rows in zip(_scaled(adapter, works, reduction.prescale), shares, strict=True)
    ]

    def finish(_: _native.Operation) -> Any:
        pairs = zip(works, shares, strict=True)
        own = [adapter.contiguous(work[rows_of(member.rank, rows)], True) for work, rows in pairs]
        return wrap(_scaled(adapter, own, postscale))

    signature = f"{reduction} {_describe(adapter, tensors)}"
    signature += "" if shares == even_shares else f" in parts of {shares}"
    stream = _stream_for(adapter, works[0])
    return PendingOperation(
        member, Kind.reducescatter, name, signature, parts, finish, op, stream=stream
    )


def row_shares(rows: int, ranks: int) -> list[int]:
    """Returns each rank's rows of a reducescatter. The lowest ranks get the remaining ones."""
    return [(rows + ranks - 1 - rank) // ranks for rank in range(ranks)]


def rows_of(rank: int, rows: Sequence[int]) -> slice:
    """Returns the rows of `rank`, where `rows` has each rank's row count."""
    return slice(sum(rows[:rank]), sum(rows[: rank + 1]))


def require_member(member: Membership, root_rank: int) -> None:
    if root_rank not in member.ranks:
        raise ValueError(f"root_rank {root_rank} is not among the ranks of this process set")


def broadcast(
    member: Membership, tensor: Any, root_rank: int, name: str | None, in_place: bool
) -> PendingOperation:
    return grouped_broadcast(member, [tensor], root_rank, name, in_place, itemgetter(0))


def grouped_broadcast(
    member: Membership,
    tensors: Sequence[Any],
    root_rank: int,
    name: str | None,
    in_place: bool,
    wrap: Wrap,
) -> PendingOperation:
    require_member(member, root_rank)
    adapter = adapter_of_group(tensors)
    works = [adapter.contiguous(tensor, not in_place) for tensor in tensors]
    parts = [
        (
            adapter.export(work, member.channel, True),
            [1],
            math.prod(work.shape) * adapter.element_bytes(work),
        )
        for work in works
    ]

    def finish(_: _native.Operation) -> Any:
        pairs = zip(works, tensors, strict=True)
        return wrap([adapter.as_result(work, tensor, in_place) for work, tensor in pairs])

    return PendingOperation(
        member,
        Kind.broadcast,
        name,
        f"from rank {int(root_rank)} {_describe(adapter, tensors)}",
        parts,
        finish,
        root=member.ranks.index(root_rank),
        stream=_stream_for(adapter, works[0]),
    )


def _exchange_rows(
    member: Membership,
    kind: Kind,
    tensors: Sequence[Any],
    rows: Sequence[Sequence[int]],
    name: str | None,
    wrap: Wrap,
    signature_suffix: str,
) -> PendingOperation:
    """Submits an allgather or alltoall. Each result is a tensor and each rank's row count in it."""
    adapter = adapter_of_group(tensors)
    works = [adapter.contiguous(tensor, False) for tensor in tensors]
    parts = [
        (
            adapter.export(work, member.channel, True),
            counts,
            math.prod(work.shape[1:]) * adapter.element_bytes(work),
        )
        for work, counts in zip(works, rows, strict=True)
    ]

    stream = _stream_for(adapter, works[0])

    def result_of(operation: _native.Operation, index: int) -> tuple[Any, list[int]]:
        work, counts = works[index], operation.received_rows(index)
        shape = [sum(counts), *work.shape[1:]]
        if stream is None:
            return adapter.from_received(operation.received(index), work, shape), counts
        # The framework allocates the result, so that it can free it without waiting for the GPU.
        result = cast(GpuTensorAdapter, adapter).empty(work, shape)
        if math.prod(shape) > 0:
            operation.copy_received(index, adapter.export(result, member.channel, True))
            operation.hold(stream())
        return result, counts

    def finish(operation: _native.Operation) -> Any:
        return wrap([result_of(operation, index) for index in range(len(works))])

    signature = _describe(adapter, tensors, any_rows=True) + signature_suffix
    return PendingOperation(member, kind, name, signature, parts, finish, stream=stream)


def allgather(
    member: Membership,
    tensors: Sequence[Any],
    name: str | None,
    wrap: Wrap,
    signature_suffix: str = "",
) -> PendingOperation:
    adapter_of_group(tensors)
    rows = [[len(tensor) if tensor.ndim else 1] for tensor in tensors]
    return _exchange_rows(member, Kind.allgather, tensors, rows, name, wrap, signature_suffix)


def alltoall(
    member: Membership,
    tensor: Any,
    splits: Any,
    name: str | None,
    wrap: Wrap,
    signature_suffix: str = "",
) -> PendingOperation:
    adapter_of(tensor)
    if tensor.ndim == 0:
        raise ValueError("alltoall cannot split a scalar")
    even = splits is None
    rows = [len(tensor) // member.size] * member.size if even else splits
    rows = rows.tolist() if hasattr(rows, "tolist") else list(rows)
    if even and sum(rows) != len(tensor):
        raise ValueError(f"{len(tensor)} rows do not divide among {member.size} ranks; give splits")
    counts = isinstance(rows, list) and all(type(count) is int and count >= 0 for count in rows)
    if not counts or len(rows) != member.size or sum(rows) != len(tensor):
        raise ValueError(
            f"splits must be {member.size} counts that add up to {len(tensor)} rows, not {rows}"
        )
    return _exchange_rows(member, Kind.alltoall, [tensor], [rows], name, wrap, signature_suffix)
