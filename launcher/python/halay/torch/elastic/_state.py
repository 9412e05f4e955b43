"""The elastic state of a PyTorch script."""

from typing import Any

from torch.optim import Optimizer

from halay._elastic.state import State
from halay._frameworks.torch import get_random_state, set_random_state
from halay.torch._broadcasts import load_state_dict, on_cpu
from halay.torch._replica_sync import settings_of
from halay.torch.elastic._scheduler_tracker import SchedulerTracker

_SCHEDULERS = " schedules"


class TorchState(State):
    """Holds a model, an optimizer and any other values, each as an attribute.

    A value with `state_dict` and `load_state_dict` is restored in place, and any other is pickled.
    An optimizer's schedulers are saved with it. A restart also restores each rank's random state.
    """

    def __init__(self, model: Any = None, optimizer: Any = None, **kwargs: Any) -> None:
        self._trackers: dict[Optimizer, SchedulerTracker] = {}
        super().__init__({"model": model, "optimizer": optimizer} | kwargs)

    def _get_contents(self, value: Any) -> Any:
        return on_cpu(value.state_dict())

    def _set_contents(self, value: Any, contents: Any) -> None:
        load_state_dict(value, contents)

    def _get_extras(self) -> dict[str, Any]:
        trackers = self._trackers_by_name()
        return {_SCHEDULERS: {name: tracker.save() for name, tracker in trackers.items()}}

    def _set_extras(self, entries: dict[str, Any]) -> None:
        for name, tracker in self._trackers_by_name().items():
            tracker.load(entries.get(_SCHEDULERS, {}).get(name, {}))

    def _after_resume(self, entries: dict[str, Any]) -> None:
        for name, tracker in self._trackers_by_name().items():
            tracker.load_at_first_step(entries.get(_SCHEDULERS, {}).get(name, {}))

    def _optimizer_settings(self) -> list[dict[str, Any]]:
        optimizers = [each for each in self._named_values().values() if isinstance(each, Optimizer)]
        return [group for optimizer in optimizers for group in settings_of(optimizer)]

    def _get_random_state(self) -> tuple[Any, ...]:
        return *super()._get_random_state(), *get_random_state()

    def _set_random_state(self, state: tuple[Any, ...]) -> None:
        super()._set_random_state(state)
        set_random_state(state[2:])

    def _trackers_by_name(self) -> dict[str, SchedulerTracker]:
        """Returns a tracker for each optimizer among the values, which the script may replace."""
        values = self._named_values()
        optimizers = {name: each for name, each in values.items() if isinstance(each, Optimizer)}
        self._trackers = {
            each: self._trackers.get(each) or SchedulerTracker(each, list(values.values()))
            for each in optimizers.values()
        }
        return {name: self._trackers[each] for name, each in optimizers.items()}
