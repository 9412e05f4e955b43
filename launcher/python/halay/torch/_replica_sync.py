"""Keeps one optimizer's weights and state the same on all ranks."""

import zlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from halay import _native, _operations
from halay._handles import results_of
from halay._objects import broadcast_object
from halay._operations import ReduceOp, Reduction
from halay._process_set import ProcessSet, membership_in
from halay.torch._broadcasts import load_state_dict, on_cpu, overwritten
from halay.torch._checksums import as_positive, checksum, which_differ
from halay.torch._coordinator import allreduce_max
from halay.torch._schedulers import schedulers_of

#: The C++ trainer compares its replicas equally often.
_STEPS_BETWEEN_CHECKS = 100


def settings_of(optimizer: Optimizer) -> list[dict[str, Any]]:
    """Returns the numeric settings of each parameter group, such as `lr` and `betas`."""

    def is_plain(value: object) -> bool:
        parts = value if isinstance(value, tuple) else (value,)
        return all(isinstance(part, int | float) for part in parts)

    return [
        {name: value for name, value in group.items() if is_plain(value)}
        for group in optimizer.param_groups
    ]


def _checksum_of_text(value: object) -> int:
    return as_positive(zlib.crc32(repr(value).encode()))


def average_over(
    process_set: ProcessSet, name: str, tensors: Sequence[Tensor], takes_part: bool
) -> list[Tensor]:
    """Returns the mean over the ranks that pass `takes_part=True`.

    It uses only allreduces, so unlike a broadcast it works while some ranks are in `join`.
    """
    member, total = membership_in(process_set), Reduction(ReduceOp.Sum)
    count = torch.tensor([int(takes_part)])
    _operations.allreduce(member, [count], f"{name}.count", total, True).result()
    terms = [
        tensor.detach() / int(count) if takes_part else torch.zeros_like(tensor)
        for tensor in tensors
    ]
    operations = [
        _operations.allreduce(member, [term], f"{name}.{index}", total, True)
        for index, term in enumerate(terms)
    ]
    results_of(operations)
    return terms


class ReplicaSync:
    """Broadcasts the weights and the optimizer state, and checks that the replicas stay equal.

    `names` holds the optimizer's parameters, in an order that is the same on all ranks.
    """

    def __init__(self, process_set: ProcessSet, names: dict[Tensor, str]) -> None:
        self.steps = 0
        self._process_set = process_set
        self._names = names
        self._versions: list[int] = []
        self._replaced: list[Tensor] = []

    def broadcast_initial_weights(self, frozen: Sequence[Tensor]) -> None:
        """Gives all ranks the weights of the process set's first rank. Collective."""
        tensors = [*self._names, *frozen]
        for tensor in (unequal := self._unequal("optimizer.start", tensors)):
            if membership_in(self._process_set).rank > 0:
                overwritten.keep(tensor)
        self._broadcast(unequal, 0)
        overwritten.record_checksums(unequal)
        self._replaced = unequal

    def broadcast_initial_state(self, optimizer: Optimizer) -> None:
        """Broadcasts the first rank's optimizer state if the ranks' states differ. Collective.

        It runs just before the first step, so that the script can broadcast its own state earlier.
        """
        state = [
            value
            for parameter in self._names
            for _, value in sorted(optimizer.state.get(parameter, {}).items())
            if isinstance(value, Tensor)
        ]
        own = [checksum(state), self.settings_checksum(optimizer)]
        member = membership_in(self._process_set)
        if any(which_differ(member, "optimizer.first state", own)):
            if member.rank == 0:
                _native.warn(
                    "the ranks' optimizer states differ at the first step, so rank 0's is used"
                )
            self._broadcast_state(optimizer, 0)

    def catch_up(self, optimizer: Optimizer, source: int, with_state: bool) -> None:
        """Broadcasts what has changed on rank `source` in the steps that other ranks missed."""
        self._broadcast(self._unequal("optimizer.join", list(self._names)), source)
        if with_state:
            self._broadcast_state(optimizer, source)
        overwritten.drop(self._replaced)
        self._versions = []

    def settings_checksum(self, optimizer: Optimizer) -> int:
        return _checksum_of_text(sorted(sorted(group.items()) for group in settings_of(optimizer)))

    @property
    def check_is_due(self) -> bool:
        """Whether the replicas must be compared after the coming step.

        That is so for steps 1, 2, 4 and so on, for every 100th, and when the script has edited
        weights.
        """
        step = self.steps + 1
        if step % _STEPS_BETWEEN_CHECKS == 0 or (
            step < _STEPS_BETWEEN_CHECKS and step & -step == step
        ):
            return True
        return self._versions != [parameter._version for parameter in self._names]

    def end_step(self, optimizer: Optimizer, check: bool) -> None:
        """Counts a step. With `check` it is collective, and raises if the replicas have drifted."""
        self.steps += 1
        if self.steps == 1:
            overwritten.drop(self._replaced)
        if check and (unequal := self._unequal("optimizer.weights", list(self._names))):
            self._resync_or_raise(optimizer, unequal)
        self._versions = [parameter._version for parameter in self._names]

    def _unequal(self, name: str, tensors: list[Tensor]) -> list[Tensor]:
        member = membership_in(self._process_set)
        differences = which_differ(member, name, [checksum([tensor]) for tensor in tensors])
        return [tensor for tensor, differs in zip(tensors, differences, strict=True) if differs]

    def _broadcast(self, tensors: Sequence[Tensor], source: int) -> None:
        member = membership_in(self._process_set)
        operations = [
            _operations.broadcast(member, tensor, member.ranks[source], f"weights.{index}", True)
            for index, tensor in enumerate(tensors)
        ]
        results_of(operations)

    def _broadcast_state(self, optimizer: Optimizer, source: int) -> None:
        member = membership_in(self._process_set)
        listed = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        schedulers = schedulers_of(optimizer)
        message = None
        if member.rank == source:
            # The state is keyed by name, since the ranks may list their parameters in any order.
            state = on_cpu(optimizer.state_dict())
            named = {self._names[listed[index]]: entry for index, entry in state["state"].items()}
            message = state | {"state": named}, schedulers.state_dict()
        root = member.ranks[source]
        message = broadcast_object(message, root, "optimizer.state", self._process_set)
        if member.rank == source or message is None:
            return
        state, schedules = message
        places = {self._names[parameter]: index for index, parameter in enumerate(listed)}
        state["state"] = {places[name]: entry for name, entry in state["state"].items()}
        load_state_dict(optimizer, state)
        schedulers.load_state_dict(schedules)

    def _resync_or_raise(self, optimizer: Optimizer, unequal: list[Tensor]) -> None:
        """Copies the first active rank's weights if rounding explains the difference, or raises."""
        member = membership_in(self._process_set)
        machine = torch.get_num_threads(), _native.cpu_kind(), torch.__version__
        own = [_checksum_of_text(machine), self.settings_checksum(optimizer)]
        machines_differ, settings_differ = which_differ(member, "optimizer.machines", own)
        first = (
            member.size - allreduce_max(member, "optimizer.first", [member.size - member.rank])[0]
        )
        references = average_over(self._process_set, "reference", unequal, member.rank == first)

        # GPUs, and processors of other kinds or thread counts, may round one update differently.
        mismatch = 0
        for index, (tensor, reference) in enumerate(zip(unequal, references, strict=True)):
            may_round = (machines_differ or tensor.is_cuda) and not settings_differ
            tolerance = max(1e-4, 4 * torch.finfo(tensor.dtype).eps) if may_round else 0.0
            gap, size = (tensor.detach() - reference).abs().max(), reference.abs().max()
            if member.rank != first and not gap <= tolerance * size:
                mismatch = 1 + index * member.size + member.rank
        [mismatch] = allreduce_max(member, "optimizer.verdict", [mismatch])
        if mismatch > 0:
            index, rank = divmod(mismatch - 1, member.size)
            cause = (
                "the optimizers' settings differ, as when a scheduler is given a local loss"
                if settings_differ
                else "the script has changed weights or optimizer state on only some ranks, or a "
                "forward pass has changed weights, as an Embedding with max_norm does"
            )
            raise _native.HorovodInternalError(
                f"the replicas have drifted by step {self.steps}: {self._names[unequal[index]]} on "
                f"rank {member.ranks[rank]} differs from rank {member.ranks[first]}'s; {cause}"
            )
        with torch.no_grad():
            for tensor, reference in zip(unequal, references, strict=True):
                tensor.copy_(reference)
