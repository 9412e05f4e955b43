"""Finding an optimizer's schedulers, whose progress is as much its state as its rate is."""

import collections
import gc
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer


def _is_scheduler(value: object) -> bool:
    """PyTorch's, and others such as timm's, which share no base class with them."""
    names = (f"{base.__module__}.{base.__name__}".lower() for base in type(value).__mro__)
    return any("scheduler" in name for name in names) and hasattr(value, "load_state_dict")


def _is_data(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_data, value))
    return value is None or isinstance(value, dict | Number | str | Tensor | np.ndarray)


def _data_of(state: Any) -> Any:
    """A state may hold methods, or another scheduler. A copy would not act on this optimizer."""
    if type(state) is dict:
        return {key: _data_of(item) for key, item in state.items() if _is_data(item)}
    return list(map(_data_of, state)) if type(state) is list else state


class Schedulers:
    """By the names of their classes, since they have no other."""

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
            # Of several of one class, its own state is the one with the most settings in common.
            scores = [sum(_equal(own.get(k), v) for k, v in each.items()) for each in candidates]
            if candidates:
                member.load_state_dict(candidates[scores.index(max(scores))])


def _equal(left: object, right: object) -> bool:
    return repr(left) == repr(right)


def schedulers_of(optimizer: Optimizer) -> Schedulers:
    """An optimizer does not know them, so this searches all objects, in some milliseconds."""
    holders = gc.get_referrers(optimizer)
    fields = [each for each in holders if type(each) is dict and each.get("optimizer") is optimizer]
    owners = gc.get_referrers(*fields) if fields else []
    found = {id(each): each for each in (*holders, *owners) if _is_scheduler(each)}
    # Those within a SequentialLR or a ChainedScheduler are part of its state.
    nested = {id(part) for each in found.values() for part in getattr(each, "_schedulers", ())}
    return Schedulers([each for key, each in found.items() if key not in nested])


def only_grad_scaler() -> Any:
    """None unless the script has just one, since nothing tells several apart."""
    base = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
    classes = {base, *base.__subclasses__()}
    found = [each for each in gc.get_referrers(*classes) if type(each) in classes]
    return found[0] if len(found) == 1 else None
