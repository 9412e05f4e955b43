"""Operations that have been submitted, and the integer handles of the `_async` functions."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from halay import _native
from halay._job import process
from halay._process_set import Membership

#: One tensor of an operation: its exported array, its row count, and the elements in a row. Where
#: the rows are divided among the ranks, there is one row count for each rank.
Part = tuple[object, Sequence[int], int]


class PendingOperation:
    """An operation that the constructor submits, and that then runs in the background.

    The ranks match operations by `name`, and fail unless their `signature` texts are equal.
    `finish` is called once, after the operation has succeeded, and builds the result.

    An operation on a GPU ends for the host once it is queued there. `stream` then returns the
    caller's CUDA stream, which is made to wait for the result.
    """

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
        stream: Callable[[], int] | None = None,
    ) -> None:
        self.given_name = name
        self.name = member.name(kind.name, name)
        self._signature = f"{kind.name} {signature}"
        self._track = kind.name if member.is_numbered(self.name) else self.name
        self._submitted = _native.now()
        self._finish: Callable[[_native.Operation], Any] | None = finish
        self._result: Any = None
        self._stream = stream
        self._first_stream = stream() if stream else None
        self._operation = member.channel.submit(
            self.name, self._signature, kind, op, adasum, root, parts
        )

    def wait(self) -> str:
        """Waits for the operation. Returns its error message, which is empty after a success."""
        failure = self._operation.wait().failure
        if self._stream and not failure:
            self._operation.hold(stream := self._stream())
            # A framework reuses freed memory in the order of the stream that the tensor came from.
            if stream == self._first_stream:
                self._operation.release_arrays()
        return failure

    def wait_for(self, seconds: float) -> bool:
        """Returns whether the operation has ended within this time."""
        return self._operation.wait_for(seconds)

    def poll(self) -> bool:
        done = self._operation.done()
        if done and not self.wait():
            self.result()  # The caller may now read a tensor that it passed for an in-place result.
        return done

    def result(self) -> Any:
        if failure := self.wait():
            raise _native.HorovodInternalError(failure)
        if finish := self._finish:
            self._result, self._finish = finish(self._operation), None
            if process.job and process.job.timeline:
                outcome = self._operation.wait()
                process.job.timeline.record(self._track, self._signature, self._submitted, outcome)
        return self._result


def results_of(operations: Sequence[PendingOperation]) -> list[Any]:
    """Waits for all operations before it raises any error, so that their names can be reused."""
    for operation in operations:
        operation.wait()
    return [operation.result() for operation in operations]


_handles: dict[int, PendingOperation] = {}
_numbers = itertools.count(1)


def handle_of(pending: PendingOperation) -> int:
    _handles[handle := next(_numbers)] = pending
    return handle


def poll(handle: int) -> bool:
    """Returns whether `synchronize` would return at once."""
    if handle not in _handles:
        raise ValueError(f"handle {handle} is unknown, or has been synchronized")
    return _handles[handle].poll()


def synchronize(handle: int) -> Any:
    """Waits for an operation and returns its result, or None if the handle was already used."""
    if handle not in _handles:
        return None
    _handles[handle].wait()  # If this wait is interrupted, the handle stays valid.
    return _handles.pop(handle).result()
