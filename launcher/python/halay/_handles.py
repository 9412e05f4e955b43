"""Operations under way, and the numbers that stand for them."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from halay import _native
from halay._job import process
from halay._process_set import Membership

#: An exported array, its rows (for each rank, where they are dealt out), and a row's elements.
Part = tuple[object, Sequence[int], int]


class PendingOperation:
    """Submits an operation. `finish` makes its result, once, from the ended operation."""

    def __init__(
        self,
        member: Membership,
        kind: _native.Kind,
        name: str | None,
        signature: str = "",
        parts: Sequence[Part] = (),
        finish: Callable[[_native.Operation], Any] = lambda _: None,
        op: _native.Reduction = _native.Reduction.Sum,
        adasum: _native.Adasum = _native.Adasum.no,
        root: int = 0,
    ) -> None:
        self._name = member.name(kind.name, name)
        self._signature = f"{kind.name} {signature}"
        self._track = kind.name if name is None else self._name
        self._submitted = _native.now()
        self._finish: Callable[[_native.Operation], Any] | None = finish
        self._result: Any = None
        self._operation = member.channel.submit(
            self._name, self._signature, kind, op, adasum, root, parts
        )

    def wait(self) -> str:
        """Returns why it failed, if it did."""
        return self._operation.wait().failure

    def poll(self) -> bool:
        done = self._operation.done()
        if done and not self.wait():
            self.result()  # The caller may now look at a tensor that was given in place.
        return done

    def result(self) -> Any:
        outcome = self._operation.wait()
        if outcome.failure:
            raise _native.HorovodInternalError(outcome.failure)
        if finish := self._finish:
            self._result, self._finish = finish(self._operation), None
            if process.job and process.job.timeline:
                process.job.timeline.record(self._track, self._signature, self._submitted, outcome)
        return self._result


def results_of(operations: Sequence[PendingOperation]) -> list[Any]:
    """Raises only when all have ended, so that their names are free again."""
    for operation in operations:
        operation.wait()
    return [operation.result() for operation in operations]


_handles: dict[int, PendingOperation] = {}
_numbers = itertools.count(1)


def handle_of(pending: PendingOperation) -> int:
    _handles[handle := next(_numbers)] = pending
    return handle


def poll(handle: int) -> bool:
    """Whether `synchronize` would return at once."""
    if handle not in _handles:
        raise ValueError(f"handle {handle} is unknown, or has been synchronized")
    return _handles[handle].poll()


def synchronize(handle: int) -> Any:
    """Waits for an operation and returns its result; None for a handle that has been used."""
    if handle not in _handles:
        return None
    _handles[handle].wait()  # If this is interrupted, the handle stays good.
    return _handles.pop(handle).result()
