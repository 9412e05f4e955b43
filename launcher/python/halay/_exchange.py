"""The settings with which every front end exchanges gradients, and their grouping into buckets."""

import collections
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from halay._compression import Compressor
from halay._operations import ReduceOp, Reduction
from halay._process_set import Membership, ProcessSet, membership_in

# The C++ trainer uses the same sizes.
_CPU_BUCKET_BYTES = 1 << 20
_GPU_BUCKET_BYTES = 8 << 20


@dataclass(frozen=True)
class Exchange:
    """The settings with which an optimizer's gradients are exchanged."""

    process_set: ProcessSet
    reduction: Reduction
    compression: Compressor
    sparse_as_dense: bool

    @property
    def member(self) -> Membership | None:
        """This rank's membership in the process set, or None if it has no peer there."""
        member = self.process_set._membership
        return member if member is not None and member.size > 1 else None

    def require_registered(self) -> None:
        """Raises ValueError before `init`, or if the process set has not been added."""
        if self.process_set.included() is None:
            membership_in(self.process_set)


def gradient_reduction(op: int, gradient_predivide_factor: float) -> Reduction:
    if gradient_predivide_factor != 1 and op != ReduceOp.Average:
        raise ValueError("gradient_predivide_factor needs op=Average")
    return Reduction(ReduceOp(op), 1 / gradient_predivide_factor, gradient_predivide_factor)


def check_pass_count(passes: int) -> None:
    if not isinstance(passes, int) or passes < 1:
        raise ValueError(f"backward_passes_per_step takes a count above 0, not {passes!r}")


def plan_buckets(
    tensors: Iterable[tuple[int, Hashable, bool]], bucket_bytes: int | None
) -> list[list[int]]:
    """Groups the indices of small tensors of one kind. A large tensor gets a bucket of its own.

    Each tensor is given as its bytes, its kind, and whether it is on a GPU.
    """
    buckets: list[list[int]] = []
    filling: dict[Hashable, list[int]] = collections.defaultdict(list)
    filled: collections.Counter[Hashable] = collections.Counter()
    for index, (size, kind, is_on_gpu) in enumerate(tensors):
        usual = _GPU_BUCKET_BYTES if is_on_gpu else _CPU_BUCKET_BYTES
        limit = usual if bucket_bytes is None else bucket_bytes
        if size >= min(limit, usual):
            buckets.append([index])
            continue
        filling[kind].append(index)
        filled[kind] += size
        if filled[kind] >= limit:
            buckets.append(filling.pop(kind))
            del filled[kind]
    return [*buckets, *filling.values()]
