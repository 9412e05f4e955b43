"""The `elastic.run` decorator."""

import contextlib
import functools
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from halay import _native
from halay._elastic.state import EXIT_STOPPED, State
from halay._job import process

T = TypeVar("T")


@contextlib.contextmanager
def _catching_stops(state: State) -> Iterator[None]:
    """Turns SIGUSR1 and SIGTERM into a request to stop at the next commit or host check."""
    owner = os.getpid()

    def request_stop(number: int, _: object) -> None:
        state._stop_requested = True
        # SIGTERM must still end a forked child.
        if number == signal.SIGTERM and os.getpid() != owner:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    # Only the main thread can install signal handlers.
    can_catch = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGUSR1, signal.SIGTERM) if can_catch else ()
    before = {number: signal.signal(number, request_stop) for number in numbers}
    try:
        yield
    finally:
        # After a request the handlers stay, since `halay run` repeats its signal, which must not
        # kill a rank that is exiting.
        if not state._stop_requested:
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)


def run(func: Callable[..., T]) -> Callable[..., T]:
    """Makes `func(state, ...)` start from the last commit, or from rank 0's state without one.

    After a failure or a change of hosts, `halay run` starts the whole script again.
    """

    @functools.wraps(func)
    def resuming(state: State, *arguments: Any, **options: Any) -> T:
        state._resume()
        store = state._store
        if store:
            process.paths_to_remove = [
                path for path in process.paths_to_remove if path not in store.paths_to_remove()
            ]
        with _catching_stops(state):
            try:
                state.sync()
                result = func(state, *arguments, **options)
            except Exception as error:
                # A stop signal may have killed a helper process and so caused the exception. The
                # job then counts as stopped at its last commit.
                if not state._stop_requested:
                    raise
                _native.warn(f"stopping at the last commit, after {error!r}")
                sys.stdout.flush()
                os._exit(EXIT_STOPPED)
        if store:
            store.mark_finished()
            process.paths_to_remove += store.paths_to_remove()
        return result

    return resuming
