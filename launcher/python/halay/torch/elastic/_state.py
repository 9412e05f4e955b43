"""What a restart must not lose."""

import itertools
import pickle
from collections.abc import Callable, Iterable
from typing import Any

import cloudpickle
import numpy as np

from halay import _native
from halay._basics import local_rank, rank
from halay._objects import allgather_object, broadcast_object
from halay._operations import ReduceOp
from halay._reductions import allreduce_
from halay.torch._broadcasts import load_state_dict, on_cpu
from halay.torch.elastic._store import Store

_EXIT_STOPPED = 75
_states = itertools.count()


def _has_state_dict(value: object) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


class TorchState:
    """Holds a model, an optimizer and any other values, each as an attribute.

    Whatever has `state_dict` and `load_state_dict` is restored in place; the rest is pickled.
    """

    def __init__(self, model: Any = None, optimizer: Any = None, **kwargs: Any) -> None:
        values = {"model": model, "optimizer": optimizer} | kwargs
        vars(self).update(values)
        self._names = list(values)
        self._reset_callbacks: list[Callable[[], object]] = []
        self._name = f"state{next(_states)}"
        self._store: Store | None = None
        self._commits = 0
        self._has_resumed = False
        self._stop_requested = False
        self.save()

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"TorchState was given no {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)  # With __getattr__, it tells type checkers to allow any.

    def register_reset_callbacks(self, callbacks: Iterable[Callable[[], object]]) -> None:
        """They are called after a restart, when the rank count may have changed."""
        self._reset_callbacks.extend(callbacks)

    def on_reset(self) -> None:
        self.reset()
        for callback in self._reset_callbacks:
            callback()

    def reset(self) -> None:
        """For subclasses: called after a restart, before the callbacks."""

    def save(self) -> None:
        """Keeps a copy in memory, for `restore`."""
        self._saved = self._pickled()

    def restore(self) -> None:
        """Goes back to the last `save` or `commit`."""
        self._load(self._saved)

    def sync(self) -> None:
        """Gives every rank rank 0's values. Collective."""
        self._saved = broadcast_object(self._pickled() if rank() == 0 else b"", 0, "elastic.sync")
        self.restore()

    def commit(self) -> None:
        """Saves, also for a restart, and then does as `check_host_updates`. Collective."""
        self._persist()
        if self._must_stop():
            self._stop()

    def check_host_updates(self) -> None:
        """If the job was asked to stop or its hosts have changed, commits and exits. Collective."""
        if self._must_stop():
            self._persist()
            self._stop()

    def _pickled(self) -> bytes:
        values = {name: getattr(self, name) for name in self._names}
        in_place = {name for name, value in values.items() if _has_state_dict(value)}
        values |= {name: on_cpu(values[name].state_dict()) for name in in_place}
        content: bytes = cloudpickle.dumps((values, in_place))
        return content

    def _load(self, content: bytes) -> None:
        values, in_place = pickle.loads(content)
        for name, value in values.items():
            if name in in_place:
                load_state_dict(getattr(self, name), value)
            else:
                setattr(self, name, value)

    def _persist(self) -> None:
        self.save()
        self._commits += 1
        # Each host keeps a copy, since any of them may be lost.
        if self._store and local_rank() == 0:
            self._store.write(self._commits, self._saved, rank())

    def _must_stop(self) -> bool:
        requested = np.array([self._stop_requested])
        return bool(allreduce_(requested, name="elastic.stop", op=ReduceOp.Max)[0])

    def _stop(self) -> None:
        if rank() == 0 and self._store:
            _native.warn(f"stopping at commit {self._commits}, which is in {self._store.folder}")
        raise SystemExit(_EXIT_STOPPED)

    def _resume(self) -> None:
        """The first time, takes the newest commit that any host has."""
        if self._has_resumed:
            return
        self._has_resumed = True
        self._store = Store.for_this_job(self._name)
        number, content = self._store.newest() if self._store and local_rank() == 0 else (0, b"")
        numbers = allgather_object(number, "elastic.commits")
        self._commits = max(numbers)
        if self._commits > 0:
            self._saved = broadcast_object(content, numbers.index(self._commits), "elastic.commit")
            self.restore()
            self.on_reset()
