"""Saves the schedulers that a script has not passed to its TorchState."""

import time
import weakref
from typing import Any

from torch.optim import Optimizer

from halay import _native
from halay._job_api import rank
from halay.torch._distributed import DistributedOptimizerBase
from halay.torch._replica_sync import settings_of
from halay.torch._schedulers import Schedulers, schedulers_of


def _position(scheduler: Any) -> int:
    return int(getattr(scheduler, "last_epoch", 0))


class SchedulerTracker:
    """Saves and restores the progress of one optimizer's schedulers, except those in `named`."""

    def __init__(self, optimizer: Optimizer, named: list[Any]) -> None:
        self._optimizer = optimizer
        self._named = {id(value) for value in named}
        self._found: list[tuple[str, weakref.ref[Any]]] = []
        #: The class names of the schedulers that the script creates again and again, as for each
        #: epoch. Their state is not saved.
        self._recreated: set[str] = set()
        self._uses = 0
        self._searched_at = 0.0

    def save(self) -> dict[str, list[Any]]:
        # A script may commit at every step, and a search takes longer than a small step. So the
        # search runs at calls 1, 2, 4 and so on, once a second, and when a scheduler is gone.
        self._uses += 1
        is_due = self._uses & -self._uses == self._uses or time.monotonic() > self._searched_at + 1
        members = [reference() for _, reference in self._found]
        found = self._search() if is_due or None in members else Schedulers(members)
        return found.state_dict() | {name: [] for name in self._recreated}

    # With a method named load_state_dict, `schedulers_of` would take this class for a scheduler.
    def load(self, states: dict[str, list[Any]]) -> None:
        self._recreated |= {name for name, state in states.items() if not state}
        self._search().load_state_dict(states)

    def load_at_first_step(self, states: dict[str, list[Any]]) -> None:
        """Loads the states again before the first step after a restart, where that is needed.

        The training function may create a scheduler, which would start from the beginning. It may
        also fast-forward a restored scheduler, which would then be twice as far as it should be.
        """
        loaded = {id(each): _position(each) for each in self._search().members}
        present = {name for name, _ in self._found}
        awaited = [name for name, state in states.items() if state and name not in present]
        settings = settings_of(self._optimizer)

        def needs_loading(scheduler: Any) -> bool:
            if id(scheduler) in loaded:
                return _position(scheduler) == 2 * loaded[id(scheduler)] > 0
            return type(scheduler).__name__ in awaited and _position(scheduler) <= 0

        def load() -> None:
            if members := list(filter(needs_loading, self._search().members)):
                Schedulers(members).load_state_dict(states)
                for group, kept in zip(self._optimizer.param_groups, settings, strict=False):
                    group.update(kept)

        if isinstance(self._optimizer, DistributedOptimizerBase):
            self._optimizer._before_next_step.append(load)
        elif awaited and rank() == 0:
            _native.warn(
                f"create {', '.join(awaited)} before elastic.run, or a restart resets its schedule"
            )

    def _search(self) -> Schedulers:
        members = [
            each for each in schedulers_of(self._optimizer).members if id(each) not in self._named
        ]
        gone = {name for name, reference in self._found if reference() is None}
        self._found = [(type(each).__name__, weakref.ref(each)) for each in members]
        self._recreated |= gone & {name for name, _ in self._found}
        self._searched_at = time.monotonic()
        return Schedulers(members)
