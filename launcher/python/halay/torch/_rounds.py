"""Agreeing on which optimizer's gradients are reduced next.

Ranks may differ in how many backward passes they take before a step, and in which optimizers those
reach. So a rank with new gradients calls a meeting, and a rank that has come to its step attends
meetings until all have. A joined rank gives zeros, so every question is asked as a maximum.
"""

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from halay import _native, _operations
from halay._handles import Pending
from halay._operations import ReduceOp, Reduction
from halay._process_set import Membership

Survey = NDArray[np.uint8]

#: Above every value that is compared. The maximum of `TOP - value` gives the least value.
TOP = 1 << 62
REMARKS = 4


class Participant(Protocol):
    #: Whether this rank was at its step already, so that it has clipped only a part, or nothing.
    missed_round: bool
    #: Whether this rank only wants to be rid of a backward pass that has raised.
    drops_terms: bool

    @property
    def number(self) -> int: ...

    def survey(self) -> Survey: ...

    def may_need_another_round(self) -> bool: ...

    def reduce(self, survey: Survey) -> None: ...

    def end_round(self) -> None: ...


def largest(member: Membership, name: str, values: Sequence[int]) -> list[int]:
    """The maximum over the ranks of each value, none of which is negative."""
    array = np.array(values, dtype=np.int64)
    _operations.allreduce(member, [array], name, Reduction(ReduceOp.Max), True).result()
    return list(array.tolist())


class Rounds:
    """Of all optimizers on one process set."""

    def __init__(self, member: Membership) -> None:
        self.member = member
        self._participants: list[weakref.ref[Participant]] = []

    def enroll(self, participant: Participant) -> int:
        self._participants.append(weakref.ref(participant))
        return len(self._participants) - 1

    def meet(
        self, due: Iterable[Participant], remarks: Callable[[], Sequence[int]] | None = None
    ) -> list[int]:
        """Reduces the gradients of those that are due on any rank.

        With `remarks`, this rank is at its step and waits until all are. It then returns the
        maximum of each remark over the ranks.
        """
        surveys = {each.number: self._start_survey(each) for each in due}
        while True:
            bounds = [max(surveys) + 1, TOP - min(surveys)] if surveys else [0, 0]
            call = [*bounds, remarks is None, *(remarks() if remarks else [0] * REMARKS)]
            end, from_top, any_busy, *answers = largest(self.member, "gradients", call)
            is_early = bool(remarks and any_busy)
            if end > 0:
                self._run(TOP - from_top, surveys.pop(TOP - from_top, None), is_early)
            if not is_early and end in (0, TOP - from_top + 1):
                return answers

    def _start_survey(self, participant: Participant) -> Pending:
        drops = participant.drops_terms
        flags = np.array([participant.may_need_another_round(), drops, not drops], dtype=np.uint8)
        found = np.append(participant.survey(), flags)
        name = f"optimizer{participant.number}.(which parameters have a gradient)"
        return _operations.allreduce(self.member, [found], name, Reduction(ReduceOp.Max), True)

    def _run(self, number: int, survey: Pending | None, is_at_step: bool) -> None:
        participant = self._participants[number]() if number < len(self._participants) else None
        if participant is None:
            raise RuntimeError(
                f"another rank has gradients for DistributedOptimizer number {number}, which this "
                "rank has not made or has deleted; make and delete them alike on all ranks"
            )
        participant.missed_round = is_at_step
        again = True
        while again:
            try:
                [found] = (survey or self._start_survey(participant)).result()
                participant.reduce(found[:-3].reshape(-1, 2))
            finally:
                participant.end_round()
            (again, any_drops, any_keeps), survey = found[-3:].tolist(), None
            if any_drops and any_keeps:
                raise _native.HorovodInternalError(
                    "a backward pass has raised on only some ranks, and part of its gradients is "
                    "already in everyone's; call zero_grad() and try again on all ranks"
                )


def rounds_of(member: Membership) -> Rounds:
    if member.rounds is None:
        member.rounds = Rounds(member)
    rounds: Rounds = member.rounds
    return rounds
