"""Each collective, once, on a list of tensors. The public forms are made of these."""

import enum
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from halay import _native
from halay._handles import Pending
from halay._kit import Kit, Nature, kit_of
from halay._native import Kind
from halay._process_set import Membership

#: Makes the caller's result from a list with one for each tensor.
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

    def native(self, natures: set[Nature], ranks: int) -> tuple[_native.Reduction, float]:
        """What to run, and what to multiply its result by."""
        op = self.op
        if op == ReduceOp.Adasum:
            if natures != {"float"}:
                raise ValueError("Adasum takes floating-point tensors")
            return _native.Reduction.Sum, self.postscale
        if "complex" in natures and op not in (ReduceOp.Sum, ReduceOp.Average):
            raise ValueError(f"{op.name} is not defined for complex tensors")
        if "bool" in natures:
            if op == ReduceOp.Average or natures != {"bool"}:
                raise ValueError("bool tensors cannot be averaged, nor grouped with other types")
            op = ReduceOp.Max if op == ReduceOp.Sum else op
        if op == ReduceOp.Average and self.postscale != 1 and "integer" in natures:
            return _native.Reduction.Sum, self.postscale / ranks  # So that it is rounded once.
        return _native.Reduction[op.name], self.postscale


def kit_of_all(tensors: Sequence[Any]) -> Kit:
    if len(tensors) == 0:
        raise ValueError("a group needs at least one tensor")
    kit = kit_of(tensors[0])
    if any(kit_of(tensor) is not kit for tensor in tensors[1:]):
        raise TypeError("a group cannot mix tensors and arrays")
    return kit


def _describe(kit: Kit, tensors: Sequence[Any], any_rows: bool = False) -> str:
    def one(tensor: Any) -> str:
        shape = ["any", *tensor.shape[1:]] if any_rows else tensor.shape
        return f"{str(tensor.dtype).removeprefix('torch.')} [{', '.join(map(str, shape))}]"

    place = "the CPU" if kit.gpu_of(tensors[0]) is None else "a GPU"
    return f"of {' and '.join(map(one, tensors))} on {place}"


def _scaled(kit: Kit, works: list[Any], factor: float) -> list[Any]:
    if factor != 1:
        for work in works:
            kit.scale(work, factor)
    return works


def allreduce(
    member: Membership,
    tensors: Sequence[Any],
    name: str | None,
    reduction: Reduction,
    in_place: bool,
    wrap: Wrap = list,
    note: str = "",
) -> Pending:
    """`note` must be the same on all ranks too."""
    kit = kit_of_all(tensors)
    adasum = _native.Adasum.no
    if reduction.op == ReduceOp.Adasum:
        on_gpu = kit.gpu_of(tensors[0]) is not None
        adasum = _native.Adasum.over_hosts if on_gpu else _native.Adasum.over_ranks
    # Scaling the caller's own tensor would spoil it if the ranks turn out to disagree.
    copy = not in_place or reduction.prescale != 1
    works = [kit.dense(tensor, copy, adasum is not _native.Adasum.no) for tensor in tensors]
    op, postscale = reduction.native({kit.nature(work) for work in works}, member.size)
    parts = [
        (kit.export(work, member.channel, False), [1], _reals(kit, work, work.shape))
        for work in _scaled(kit, works, reduction.prescale)
    ]

    def finish(_: _native.Operation) -> Any:
        pairs = zip(_scaled(kit, works, postscale), tensors, strict=True)
        return wrap([kit.give_back(work, tensor, in_place) for work, tensor in pairs])

    terms = f"{reduction} {_describe(kit, tensors)}{note}"
    return Pending(member, Kind.allreduce, name, terms, parts, finish, op, adasum)


def _reals(kit: Kit, work: Any, shape: Sequence[int]) -> int:
    return math.prod(shape) * (2 if kit.nature(work) == "complex" else 1)


def reducescatter(
    member: Membership, tensors: Sequence[Any], name: str | None, reduction: Reduction, wrap: Wrap
) -> Pending:
    kit = kit_of_all(tensors)
    if reduction.op == ReduceOp.Adasum:
        raise _native.HorovodInternalError("reducescatter does not take Adasum")
    if any(tensor.ndim == 0 for tensor in tensors):
        raise ValueError("reducescatter cannot split a scalar")
    works = [kit.dense(tensor, True) for tensor in tensors]
    op, postscale = reduction.native({kit.nature(work) for work in works}, member.size)
    shares = [
        [(len(work) + member.size - 1 - rank) // member.size for rank in range(member.size)]
        for work in works
    ]
    parts = [
        (kit.export(work, member.channel, False), rows, _reals(kit, work, work.shape[1:]))
        for work, rows in zip(_scaled(kit, works, reduction.prescale), shares, strict=True)
    ]

    def finish(_: _native.Operation) -> Any:
        pairs = zip(works, shares, strict=True)
        own = [kit.dense(work[rows_of(member.rank, rows)], True) for work, rows in pairs]
        return wrap(_scaled(kit, own, postscale))

    terms = f"{reduction} {_describe(kit, tensors)}"
    return Pending(member, Kind.reducescatter, name, terms, parts, finish, op)


def rows_of(rank: int, rows: Sequence[int]) -> slice:
    return slice(sum(rows[:rank]), sum(rows[: rank + 1]))


def broadcast(
    member: Membership, tensor: Any, root_rank: int, name: str | None, in_place: bool
) -> Pending:
    if root_rank not in member.ranks:
        raise ValueError(f"root_rank {root_rank} is not among the ranks of this process set")
    kit = kit_of(tensor)
    work = kit.dense(tensor, not in_place)
    size = math.prod(work.shape) * kit.element_bytes(work)
    return Pending(
        member,
        Kind.broadcast,
        name,
        f"from rank {int(root_rank)} {_describe(kit, [tensor])}",
        [(kit.export(work, member.channel, True), [1], size)],
        lambda _: kit.give_back(work, tensor, in_place),
        root=member.ranks.index(root_rank),
    )


def _deal_rows(
    member: Membership,
    kind: Kind,
    tensors: Sequence[Any],
    rows: Sequence[Sequence[int]],
    name: str | None,
    wrap: Wrap,
) -> Pending:
    """Each result is a tensor, with the count of its rows from each rank."""
    kit = kit_of_all(tensors)
    works = [kit.dense(tensor, False) for tensor in tensors]
    parts = [
        (
            kit.export(work, member.channel, True),
            counts,
            math.prod(work.shape[1:]) * kit.element_bytes(work),
        )
        for work, counts in zip(works, rows, strict=True)
    ]

    def finish(operation: _native.Operation) -> Any:
        return wrap(
            [
                (kit.adopt(array, work, [sum(counts), *work.shape[1:]]), counts)
                for work, (array, counts) in zip(works, operation.received(), strict=True)
            ]
        )

    return Pending(member, kind, name, _describe(kit, tensors, any_rows=True), parts, finish)


def allgather(member: Membership, tensors: Sequence[Any], name: str | None, wrap: Wrap) -> Pending:
    kit_of_all(tensors)
    rows = [[len(tensor) if tensor.ndim else 1] for tensor in tensors]
    return _deal_rows(member, Kind.allgather, tensors, rows, name, wrap)


def alltoall(member: Membership, tensor: Any, splits: Any, name: str | None, wrap: Wrap) -> Pending:
    kit_of(tensor)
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
    return _deal_rows(member, Kind.alltoall, [tensor], [rows], name, wrap)
