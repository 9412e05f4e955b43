"""Lets the ranks agree on which optimizer's gradients are reduced next.

Ranks may differ in how many backward passes they run before a step, and in which optimizers those
passes reach. So a rank with new gradients starts a negotiation, and a rank that has reached its
step takes part in negotiations until all ranks have reached theirs. A round is one reduction of one
optimizer's gradients. A rank that has called `join` contributes zeros, so every value is reduced by
a maximum, which zeros do not affect.
"""

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from halay import _native, _operations
from halay._handles import PendingOperation
from halay._operations import ReduceOp, Reduction
from halay._process_set import Membership

GradientMask = NDArray[np.uint8]

#: Every compared value is below this limit, so the maximum of `LIMIT - value` gives the minimum.
LIMIT = 1 << 62
STEP_FLAG_COUNT = 4


class Participant(Protocol):
    """The part of a Reducer that the Coordinator uses."""

    #: Whether this rank was already in `step` during the last round. Any clipping on this rank then
    #: saw only a part of the gradient, or none of it.
    missed_round: bool
    #: Whether this rank takes part only to discard a backward pass that has raised.
    is_discarding: bool

    @property
    def number(self) -> int: ...

    def gradient_mask(self) -> GradientMask: ...

    def may_need_another_round(self) -> bool: ...

    def reduce(self, gradient_mask: GradientMask) -> None: ...

    def end_round(self) -> None: ...


def allreduce_max(member: Membership, name: str, values: Sequence[int]) -> list[int]:
    """Returns the maximum over the ranks of each value. No value may be negative."""
    array = np.array(values, dtype=np.int64)
    _operations.allreduce(member, [array], name, Reduction(ReduceOp.Max), True).result()
    return list(array.tolist())


class Coordinator:
    """Orders the gradient reductions of all optimizers on one process set."""

    def __init__(self, member: Membership) -> None:
        self.member = member
        self._participants: list[weakref.ref[Participant]] = []

    def register(self, participant: Participant) -> int:
        self._participants.append(weakref.ref(participant))
        return len(self._participants) - 1

    def negotiate(
        self, due: Iterable[Participant], step_flags: Callable[[], Sequence[int]] | None = None
    ) -> list[int]:
        """Reduces the gradients of every optimizer that is due on any rank, lowest number first.

        A rank that has reached its step passes `step_flags`. The call then waits until all ranks
        have reached theirs, and returns the maximum of each flag over the ranks.
        """
        masks = {each.number: self._start_mask_allreduce(each) for each in due}
        while True:
            bounds = [max(masks) + 1, LIMIT - min(masks)] if masks else [0, 0]
            flags = step_flags() if step_flags else [0] * STEP_FLAG_COUNT
            request = [*bounds, step_flags is None, *flags]
            end, from_limit, any_in_backward, *max_flags = allreduce_max(
                self.member, "gradients", request
            )
            must_wait = bool(step_flags and any_in_backward)
            if end > 0:
                self._run(LIMIT - from_limit, masks.pop(LIMIT - from_limit, None), must_wait)
            if not must_wait and end in (0, LIMIT - from_limit + 1):
                return max_flags

    def _start_mask_allreduce(self, participant: Participant) -> PendingOperation:
        discards = participant.is_discarding
        flags = np.array(
            [participant.may_need_another_round(), discards, not discards], dtype=np.uint8
        )
        found = np.append(participant.gradient_mask(), flags)
        name = f"optimizer{participant.number}.(which parameters have a gradient)"
        return _operations.allreduce(self.member, [found], name, Reduction(ReduceOp.Max), True)

    def _run(self, number: int, gradient_mask: PendingOperation | None, is_at_step: bool) -> None:
        participant = self._participants[number]() if number < len(self._participants) else None
        if participant is None:
            raise RuntimeError(
                f"another rank has gradients for DistributedOptimizer number {number}, which this "
                "rank has not created or has deleted; create and delete optimizers in the same "
                "order on all ranks"
            )
        participant.missed_round = is_at_step
        again = True
        while again:
            try:
                [found] = (gradient_mask or self._start_mask_allreduce(participant)).result()
                participant.reduce(found[:-3].reshape(-1, 2))
            finally:
                participant.end_round()
            (again, any_discards, any_keeps), gradient_mask = found[-3:].tolist(), None
            if any_discards and any_keeps:
                raise _native.HorovodInternalError(
                    "a backward pass has raised on only some ranks, after some of its gradients "
                    "were reduced; call zero_grad() and try again on all ranks"
                )


def coordinator_of(member: Membership) -> Coordinator:
    if member.coordinator is None:
        member.coordinator = Coordinator(member)
    coordinator: Coordinator = member.coordinator
    return coordinator
