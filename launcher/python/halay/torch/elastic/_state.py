"""What a restart must not lose."""

import itertools
import os
import pickle
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NoReturn

import cloudpickle
import numpy as np
from torch.optim import Optimizer

from halay import _native
from halay._basics import local_rank, rank
from halay._movements import barrier
from halay._objects import allgather_object, broadcast_object
from halay._operations import ReduceOp
from halay._reductions import allreduce_
from halay.torch._broadcasts import load_state_dict, on_cpu
from halay.torch.elastic._folder import default_folder
from halay.torch.elastic._implicit import Schedules, random_state, set_random_state
from halay.torch.elastic._origin import difference_between, is_restart, origin_of
from halay.torch.elastic._store import Store

EXIT_STOPPED = 75
_EXIT_BAD_INPUT = 2
#: Among a commit's values, under names that no keyword can have.
_SCHEDULES, _RANDOM, _ORIGIN = " schedules", " random", " origin"
_states = itertools.count()


def _has_state_dict(value: object) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


class TorchState:
    """Holds a model, an optimizer and any other values, each as an attribute.

    Whatever has `state_dict` and `load_state_dict` is restored in place; the rest is pickled. An
    optimizer's schedulers are kept with it, and a restart also restores each rank's random state.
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
        self._schedules: dict[Optimizer, Schedules] = {}
        self._random_states: list[Any] = []
        self._origin: dict[str, Any] | None = None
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

    def _schedules_by_name(self) -> dict[str, Schedules]:
        values = {name: getattr(self, name) for name in self._names}
        optimizers = {name: each for name, each in values.items() if isinstance(each, Optimizer)}
        self._schedules = {
            each: self._schedules.get(each) or Schedules(each, list(values.values()))
            for each in optimizers.values()
        }
        return {name: self._schedules[each] for name, each in optimizers.items()}

    def _pickled(self) -> bytes:
        values = {name: getattr(self, name) for name in self._names}
        in_place = {name for name, value in values.items() if _has_state_dict(value)}
        values |= {name: on_cpu(values[name].state_dict()) for name in in_place}
        schedules = {name: each.state_dict() for name, each in self._schedules_by_name().items()}
        values |= {_SCHEDULES: schedules, _RANDOM: self._random_states, _ORIGIN: self._origin}
        content: bytes = cloudpickle.dumps((values, in_place))
        return content

    def _load(self, content: bytes) -> None:
        values, in_place = pickle.loads(content)
        schedules = values.pop(_SCHEDULES, {})
        self._origin = values.pop(_ORIGIN, self._origin)
        values.pop(_RANDOM, None)
        for name, value in values.items():
            if name in in_place:
                load_state_dict(getattr(self, name), value)
            else:
                setattr(self, name, value)
        for name, each in self._schedules_by_name().items():
            each.load_state_dict(schedules.get(name, {}))

    def _persist(self) -> None:
        if self._store:
            self._random_states = allgather_object(random_state(), "elastic.random")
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
        """The first time, takes the newest commit that any host has."""
        if self._has_resumed:
            return
        self._has_resumed = True
        chosen = os.environ.get("HALAY_STATE_DIR")
        usual = str(default_folder()) if rank() == 0 and not chosen else ""
        folder = Path(chosen or broadcast_object(usual, 0, "elastic.folder"))
        self._store = store = Store(folder, self._name, is_default=not chosen)
        own = origin_of([getattr(self, name) for name in self._names])
        self._origin = own = broadcast_object(own, 0, "elastic.origin")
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
            self._start_afresh(store, "the last job has finished")
            return
        content = broadcast_object(content, found.index(max(found)), "elastic.commit")
        values, _ = pickle.loads(content)
        difference = difference_between(values.get(_ORIGIN), own)
        if difference and chosen and not is_finished:
            _refuse(
                f"{folder} holds an unfinished run that began with {difference}; give this one "
                "another HALAY_STATE_DIR"
            )
        if difference:
            self._start_afresh(store, f"the last job began with {difference}")
            return
        _native.info(f"going on from commit {self._commits} in {folder}")
        self._saved = content
        self.restore()
        self.on_reset()
        for name, each in self._schedules_by_name().items():
            each.load_at_first_step(values.get(_SCHEDULES, {}).get(name, {}))
        for state in values.get(_RANDOM, [])[rank() : rank() + 1]:
            set_random_state(state)

    def _start_afresh(self, store: Store, reason: str) -> None:
        number = max(allgather_object(store.free_archive_number(), "elastic.archive"))
        archive = store.archive(number)
        barrier()
        _native.info(f"{reason}; its commits move to {archive}")
        self._commits = 0


def _refuse(message: str) -> NoReturn:
    """On all ranks, with the status that is never retried."""
    if rank() == 0:
        _native.fail(message)
    barrier()
    raise SystemExit(_EXIT_BAD_INPUT)
