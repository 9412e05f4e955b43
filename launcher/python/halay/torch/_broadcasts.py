"""Broadcasts of one rank's weights and optimizer state."""

import copy
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from halay import _operations
from halay._handles import results_of
from halay._job import current_job
from halay._objects import broadcast_object
from halay._process_set import ProcessSet, global_process_set, membership_in
from halay.torch._checksums import checksum


def on_cpu(value: Any) -> Any:
    """Returns a state dict with its tensors on the CPU.

    A pickled GPU tensor would be loaded onto the GPU that the sender used.
    """
    if isinstance(value, Tensor):
        return value.cpu()
    if isinstance(value, dict):
        # The copy keeps the attribute in which a module's state dict has its layers' versions.
        moved = copy.copy(value)
        moved.update((key, on_cpu(item)) for key, item in value.items())
        return moved
    return type(value)(map(on_cpu, value)) if type(value) in (list, tuple) else value


def load_state_dict(target: Any, state: Any) -> None:
    """Loads a state dict. An optimizer keeps its `param_groups`, which a script may refer to."""
    groups = target.param_groups if isinstance(target, Optimizer) else None
    target.load_state_dict(state)
    if groups is not None and groups is not target.param_groups:
        for group, loaded in zip(groups, target.param_groups, strict=True):
            group.update(loaded)
        target.param_groups = groups


class _OverwrittenWeights:
    """Copies of this rank's initial weights, which DistributedOptimizer replaced with rank 0's.

    They are kept until the first step, since the script may still broadcast from this rank.
    """

    def __init__(self) -> None:
        #: Each entry holds a weak reference to the weight, its copy, and a checksum of its new
        #: values. The key is the weight's memory address, which its tensor in a `state_dict`
        #: shares.
        self._kept: dict[int, tuple[weakref.ref[Tensor], Tensor, int]] = {}

    def keep(self, tensor: Tensor) -> None:
        address = tensor.data_ptr()
        reference = weakref.ref(tensor, lambda _: self._kept.pop(address, None))
        self._kept[address] = reference, tensor.detach().to("cpu", copy=True), 0

    def record_checksums(self, tensors: Iterable[Tensor]) -> None:
        """Records the present values, so that `restore` leaves a weight that the script edits."""
        for tensor in tensors:
            if kept := self._kept.get(tensor.data_ptr()):
                self._kept[tensor.data_ptr()] = *kept[:2], checksum([tensor])

    def restore(self, tensor: Tensor) -> None:
        kept = self._kept.get(tensor.data_ptr())
        if kept and kept[1].shape == tensor.shape and kept[2] == checksum([tensor]):
            tensor.data.copy_(kept[1])

    def drop(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self._kept else ():
            self._kept.pop(tensor.data_ptr(), None)


overwritten = _OverwrittenWeights()


def broadcast_parameters(
    params: Mapping[str, Any] | Iterable[Tensor | tuple[str, Tensor]],
    root_rank: int,
    process_set: ProcessSet = global_process_set,
) -> None:
    """Broadcasts a `state_dict()`, `named_parameters()` or `parameters()` in place."""
    member = membership_in(process_set)
    if isinstance(params, Tensor) or not isinstance(params, Iterable):
        raise ValueError(f"params must hold tensors, but is a {type(params).__name__}")
    items = params.items() if isinstance(params, Mapping) else params
    named = [item if isinstance(item, tuple) else (str(i), item) for i, item in enumerate(items)]
    for name, tensor in named:
        if not isinstance(tensor, Tensor):
            raise ValueError(f"params must hold tensors, but {name!r} is a {type(tensor).__name__}")
    if current_job().rank == root_rank:
        for _, tensor in named:
            overwritten.restore(tensor)
    results_of([_operations.broadcast(member, p, root_rank, name, True) for name, p in named])
    overwritten.drop(tensor for _, tensor in named)


def broadcast_optimizer_state(
    optimizer: Optimizer,
    root_rank: int,
    model: torch.nn.Module | None = None,
    process_set: ProcessSet = global_process_set,
) -> None:
    """Broadcasts an optimizer's state and settings. `model` is ignored, since no step is taken."""
    is_root = current_job().rank == root_rank
    state = on_cpu(optimizer.state_dict()) if is_root else None
    state = broadcast_object(state, root_rank, "optimizer.state", process_set)
    if not is_root:
        load_state_dict(optimizer, state)
