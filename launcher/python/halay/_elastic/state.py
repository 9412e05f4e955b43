"""The base class of the values that survive a restart."""

import io
import itertools
import os
import pickle
import random
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NoReturn

import cloudpickle
import numpy as np

from halay import _native
from halay._data_movement import barrier
from halay._elastic.default_folder import default_folder
from halay._elastic.run_identity import difference_between, is_restart, run_identity
from halay._elastic.store import Store
from halay._job_api import local_rank, rank
from halay._objects import allgather_object, broadcast_object
from halay._operations import ReduceOp
from halay._reductions import allreduce_

EXIT_STOPPED = 75
_EXIT_BAD_INPUT = 2
#: A commit stores halay's own entries among the script's values. Their keys begin with a space,
#: which no keyword does.
_RANDOM, _IDENTITY = " random", " origin"
#: A pickle refers to a class or function by its module. These are the modules that stored commits
#: may name, each with the module that defines those names now.
_MOVED_MODULES = {
    "halay._basics": "halay._job_api",
    "halay._movements": "halay._data_movement",
    "halay.torch.elastic._run": "halay._elastic.run",
    "halay.torch.elastic._store": "halay._elastic.store",
}
_state_numbers = itertools.count()


class _CommitUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(_MOVED_MODULES.get(module, module), name)


def _unpickle(content: bytes) -> tuple[dict[str, Any], set[str]]:
    """Returns a commit's entries, and the names of the values that are restored in place."""
    entries, in_place = _CommitUnpickler(io.BytesIO(content)).load()
    return entries, in_place


class State:
    """Holds values as attributes, and saves, restores, broadcasts and commits them.

    A front end derives its state from this class. It overrides the methods from
    `_is_restored_in_place` to `_set_random_state`, as far as its framework needs.
    """

    def __init__(self, values: dict[str, Any]) -> None:
        vars(self).update(values)
        self._names = list(values)
        self._reset_callbacks: list[Callable[[], object]] = []
        self._name = f"state{next(_state_numbers)}"
        self._store: Store | None = None
        self._commits = 0
        self._has_resumed = False
        self._stop_requested = False
        self._random_states: list[Any] = []
        self._identity: dict[str, Any] | None = None
        self.save()

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{type(self).__name__} was given no {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        # Defining this method and __getattr__ tells type checkers to allow any attribute.
        super().__setattr__(name, value)

    def register_reset_callbacks(self, callbacks: Iterable[Callable[[], object]]) -> None:
        """Adds functions to call after a restart, when the rank count may have changed."""
        self._reset_callbacks.extend(callbacks)

    def on_reset(self) -> None:
        self.reset()
        for callback in self._reset_callbacks:
            callback()

    def reset(self) -> None:
        """A subclass may override this. It is called after a restart, before the callbacks."""

    def save(self) -> None:
        """Keeps a copy of the values in memory, for `restore`."""
        self._saved = self._pickled()

    def restore(self) -> None:
        """Sets the values back to those of the last `save` or `commit`."""
        self._load(self._saved)

    def sync(self) -> None:
        """Broadcasts the values from rank 0. Collective."""
        self._saved = broadcast_object(self._pickled() if rank() == 0 else b"", 0, "elastic.sync")
        self.restore()

    def commit(self) -> None:
        """Saves the values in memory and on disk, and exits if the job must stop. Collective."""
        self._persist()
        if self._must_stop():
            self._stop()

    def check_host_updates(self) -> None:
        """Commits and exits if the job was asked to stop or its hosts have changed. Collective."""
        if self._must_stop():
            self._persist()
            self._stop()

    def _is_restored_in_place(self, value: object) -> bool:
        """Returns whether the object itself must survive `restore`. Other values are replaced."""
        return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")

    def _get_contents(self, value: Any) -> Any:
        """Returns what to pickle of a value that is restored in place."""
        return value.state_dict()

    def _set_contents(self, value: Any, contents: Any) -> None:
        value.load_state_dict(contents)

    def _get_extras(self) -> dict[str, Any]:
        """Returns entries to save beside the script's values. Each key begins with a space."""
        return {}

    def _set_extras(self, entries: dict[str, Any]) -> None:
        """Is called after the values are restored. An older commit may lack an extra entry."""

    def _after_resume(self, entries: dict[str, Any]) -> None:
        """Is called once after a restart, when the reset callbacks have run."""

    def _optimizer_settings(self) -> list[dict[str, Any]]:
        """Returns the numbers, such as `lr`, of each parameter group. They identify the run."""
        return []

    def _get_random_state(self) -> tuple[Any, ...]:
        """A subclass appends the states of its framework's generators."""
        return random.getstate(), np.random.get_state()

    def _set_random_state(self, state: tuple[Any, ...]) -> None:
        random.setstate(state[0])
        np.random.set_state(state[1])

    def _named_values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._names}

    def _pickled(self) -> bytes:
        entries = self._named_values()
        in_place = {name for name, value in entries.items() if self._is_restored_in_place(value)}
        entries |= {name: self._get_contents(entries[name]) for name in in_place}
        entries |= self._get_extras() | {_RANDOM: self._random_states, _IDENTITY: self._identity}
        content: bytes = cloudpickle.dumps((entries, in_place))
        return content

    def _load(self, content: bytes) -> None:
        entries, in_place = _unpickle(content)
        self._identity = entries.get(_IDENTITY, self._identity)
        for name, value in entries.items():
            if name in in_place:
                self._set_contents(getattr(self, name), value)
            elif not name.startswith(" "):
                setattr(self, name, value)
        self._set_extras(entries)

    def _persist(self) -> None:
        if self._store:
            self._random_states = allgather_object(self._get_random_state(), "elastic.random")
        self.save()
        self._commits += 1
        # Each host keeps a copy, since any of them may be lost.
        if self._store and local_rank() == 0:
            self._store.write(self._commits, self._saved, rank())
            _native.report_saved(self._name)

    def _must_stop(self) -> bool:
        requested = np.array([self._stop_requested])
        return bool(allreduce_(requested, name="elastic.stop", op=ReduceOp.Max)[0])

    def _stop(self) -> None:
        if rank() == 0 and self._store:
            _native.warn(f"stopping at commit {self._commits}, which is in {self._store.folder}")
        raise SystemExit(EXIT_STOPPED)

    def _resume(self) -> None:
        """Loads the newest commit that any host has. Only the first call does anything."""
        if self._has_resumed:
            return
        self._has_resumed = True
        chosen = os.environ.get("HALAY_STATE_DIR")
        default = str(default_folder()) if rank() == 0 and not chosen else ""
        folder = Path(chosen or broadcast_object(default, 0, "elastic.folder"))
        self._store = store = Store(folder, self._name, is_default=not chosen)
        own = run_identity(self._optimizer_settings())
        self._identity = own = broadcast_object(own, 0, "elastic.origin")
        number, content = store.newest() if local_rank() == 0 else (0, b"")
        marks = store.is_finished, store.is_job_finished
        found = allgather_object((number, *marks), "elastic.commits")
        self._commits, is_finished, is_job_finished = max(found)
        if self._commits == 0 and not _native.was_saved(self._name):
            _native.info(f"starting from the beginning; commits go to {folder}")
            return
        if self._commits == 0:
            _refuse(
                f"no host has the job's commits in {folder}; set HALAY_STATE_DIR to a shared one"
            )
        if is_finished and is_job_finished and not is_restart():
            self._archive_commits(store, "the last job has finished")
            return
        content = broadcast_object(content, found.index(max(found)), "elastic.commit")
        entries, _ = _unpickle(content)
        difference = difference_between(entries.get(_IDENTITY), own)
        if difference and chosen and not is_finished:
            _refuse(
                f"{folder} holds an unfinished run that began with {difference}; give this one "
                "another HALAY_STATE_DIR"
            )
        if difference:
            self._archive_commits(store, f"the last job began with {difference}")
            return
        _native.info(f"going on from commit {self._commits} in {folder}")
        self._saved = content
        self.restore()
        self.on_reset()
        self._after_resume(entries)
        # A rank that the earlier launch did not have keeps its present random state.
        for state in entries.get(_RANDOM, [])[rank() : rank() + 1]:
            self._set_random_state(state)

    def _archive_commits(self, store: Store, reason: str) -> None:
        number = max(allgather_object(store.free_archive_number(), "elastic.archive"))
        archive = store.archive(number)
        barrier()
        _native.info(f"{reason}; its commits move to {archive}")
        self._commits = 0


class ObjectState(State):
    """Holds any values that can be pickled. Horovod's first two parameters have no effect."""

    def __init__(self, bcast_object: Any = None, get_rank: Any = None, **kwargs: Any) -> None:
        super().__init__(kwargs)


def _refuse(message: str) -> NoReturn:
    """Exits on all ranks, with the status that `halay run` never retries. Collective."""
    if rank() == 0:
        _native.fail(message)
    barrier()
    raise SystemExit(_EXIT_BAD_INPUT)
