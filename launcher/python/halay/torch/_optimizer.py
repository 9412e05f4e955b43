"""The public `DistributedOptimizer` function, and the checks of its arguments."""

import collections
from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from halay._compression import Compression, Compressor
from halay._exchange import gradient_reduction
from halay._operations import ReduceOp
from halay._process_set import ProcessSet, global_process_set, membership_in
from halay.torch._distributed import (
    DistributedOptimizerBase,
    active_optimizers,
    distribute,
    parameters_of,
)
from halay.torch._reducer import Exchange
from halay.torch._steps import CombiningUpdates, ReducingGradients


def _names_of(
    parameters: list[Tensor], named_parameters: Iterable[tuple[str, Tensor]] | None
) -> dict[Tensor, str]:
    if named_parameters is None:
        return {}
    pairs = list(named_parameters)
    if not all(isinstance(pair, tuple) for pair in pairs):
        raise ValueError("named_parameters takes (name, parameter) pairs: model.named_parameters()")
    counts = collections.Counter(name for name, _ in pairs)
    if repeated := sorted(name for name, count in counts.items() if count > 1):
        raise ValueError(f"named_parameters gives these names twice: {', '.join(repeated)}")
    names = {parameter: name for name, parameter in pairs}
    if unnamed := sum(parameter not in names for parameter in parameters):
        raise ValueError(f"named_parameters lacks {unnamed} of the optimizer's parameters")
    return names


def _groups_of(trained: list[Tensor], groups: Any) -> list[list[Tensor]]:
    if groups is None:
        return []
    if isinstance(groups, int) and groups > 0:
        cuts = [len(trained) * index // groups for index in range(groups + 1)]
        return [trained[cuts[index] : cuts[index + 1]] for index in range(groups)]
    if isinstance(groups, list) and all(isinstance(group, list | tuple) for group in groups):
        known = set(trained)
        return [[member for member in group if member in known] for group in groups]
    raise ValueError("groups takes a count above 0, or a list of lists of parameters")


def DistributedOptimizer(
    optimizer: Optimizer,
    named_parameters: Iterable[tuple[str, Tensor]] | None = None,
    compression: Compressor = Compression.none,
    backward_passes_per_step: int = 1,
    op: int = ReduceOp.Average,
    gradient_predivide_factor: float = 1.0,
    num_groups: int = 0,
    groups: int | Sequence[Sequence[Tensor]] | None = None,
    sparse_as_dense: bool = False,
    process_set: ProcessSet = global_process_set,
) -> DistributedOptimizerBase:
    """Changes `optimizer` to use the gradients of all ranks, and returns it. Collective.

    All ranks receive rank 0's weights, and `backward` returns with the gradients reduced. The
    gradients of `backward_passes_per_step` passes are summed before they are sent. `groups` or
    `num_groups` says which small gradients share an allreduce, which changes only the speed.
    """
    reduction = gradient_reduction(op, gradient_predivide_factor)
    membership_in(global_process_set)
    names = _names_of(parameters_of(optimizer), named_parameters)
    trained = [parameter for parameter in parameters_of(optimizer) if parameter.requires_grad]
    places = {parameter: place for place, parameter in enumerate(names)}
    trained.sort(key=lambda parameter: places.get(parameter, 0))
    together = _groups_of(trained, (num_groups or None) if groups is None else groups)
    exchange = Exchange(process_set, reduction, compression, sparse_as_dense)
    exchange.require_registered()
    kind = CombiningUpdates if op == ReduceOp.Adasum else ReducingGradients
    result = distribute(optimizer, kind, exchange, names, backward_passes_per_step)
    if exchange.member is None:
        return result

    active_optimizers[result._reducer.number, id(result._reducer.coordinator)] = result
    frozen = [each for each in names if not each.requires_grad and each not in result._names]
    result._replica_sync.broadcast_initial_weights(frozen)
    for group in together if isinstance(result, ReducingGradients) else ():
        members = set(group)
        result._reducer.watch([each for each in result._names if each in members], together=True)
    result._watch()
    return result
