"""Finds an optimizer's learning-rate schedulers, whose progress is part of the training state."""

import collections
import gc
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer


def _is_scheduler(value: object) -> bool:
    """Recognizes a scheduler by its class's name, since timm's share no base with PyTorch's."""
    names = (f"{base.__module__}.{base.__name__}".lower() for base in type(value).__mro__)
    return any("scheduler" in name for name in names) and hasattr(value, "load_state_dict")


def _is_data(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_data, value))
    return value is None or isinstance(value, dict | Number | str | Tensor | np.ndarray)


def _data_of(state: Any) -> Any:
    """Drops methods and nested schedulers, whose copies would not act on this optimizer."""
    if type(state) is dict:
        return {key: _data_of(item) for key, item in state.items() if _is_data(item)}
    return list(map(_data_of, state)) if type(state) is list else state


class Schedulers:
    """Saves and loads schedulers under their class names, since they have no names of their own."""

    def __init__(self, members: list[Any]) -> None:
        self.members = members

    def state_dict(self) -> dict[str, list[Any]]:
        states = collections.defaultdict(list)
        for member in self.members:
            states[type(member).__name__].append(_data_of(member.state_dict()))
        return dict(states)

    def load_state_dict(self, states: dict[str, list[Any]]) -> None:
        for member in self.members:
            own = member.state_dict()
            candidates = states.get(type(member).__name__, [])
            # If several states belong to this class, the one with the most equal entries is loaded.
            scores = [sum(_equal(own.get(k), v) for k, v in each.items()) for each in candidates]
            if candidates:
                member.load_state_dict(candidates[scores.index(max(scores))])


def _equal(left: object, right: object) -> bool:
    return repr(left) == repr(right)


def schedulers_of(optimizer: Optimizer) -> Schedulers:
    """Searches all objects, since an optimizer has no list of schedulers. It takes milliseconds."""
    holders = gc.get_referrers(optimizer)
    fields = [each for each in holders if type(each) is dict and each.get("optimizer") is optimizer]
    owners = gc.get_referrers(*fields) if fields else []
    found = {id(each): each for each in (*holders, *owners) if _is_scheduler(each)}
    # A scheduler inside a SequentialLR or a ChainedScheduler is saved with the outer one.
    nested = {id(part) for each in found.values() for part in getattr(each, "_schedulers", ())}
    return Schedulers([each for key, each in found.items() if key not in nested])


def only_grad_scaler() -> Any:
    """Returns the script's GradScaler, or None unless there is exactly one.

    Several scalers could not be matched between the ranks.
    """
    base = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
    classes = {base, *base.__subclasses__()}
    found = [each for each in gc.get_referrers(*classes) if type(each) in classes]
    return found[0] if len(found) == 1 else None
