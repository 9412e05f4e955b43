"""DistributedOptimizer."""

import collections
import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch.optim import Optimizer

from halay._compression import Compression, Compressor
from halay._operations import ReduceOp, Reduction
from halay._process_set import ProcessSet, global_process_set, membership_in
from halay._reductions import allreduce, grouped_allreduce
from halay.torch._reducer import Exchange, Reducer

Closure = Callable[[], Any]


def _parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


class Distributed(Optimizer):
    """What DistributedOptimizer adds to an optimizer's class. On its own it changes nothing."""

    backward_passes_per_step: int
    _exchange: Exchange
    _names: dict[Tensor, str]

    def synchronize(self) -> None:
        """Waits until the gradients are reduced, so that they can be clipped or unscaled."""

    @contextlib.contextmanager
    def skip_synchronize(self) -> Iterator[None]:
        """Within it, `step` takes the gradients as `synchronize` has left them."""
        yield

    def set_backward_passes_per_step(self, passes: int) -> None:
        if passes < 1:
            raise ValueError(f"backward_passes_per_step must be at least 1, not {passes}")
        self.backward_passes_per_step = passes

    def step(self, *arguments: Any, **options: Any) -> Any:
        return self._local_step(*arguments, **options)

    def _local_step(self, *arguments: Any, **options: Any) -> Any:
        return super().step(*arguments, **options)


class _ReducingGradients(Distributed):
    _reducer: Reducer
    _synchronized = False
    _skipping = False

    def synchronize(self) -> None:
        self._reducer.finish(_parameters_of(self))
        self._synchronized = True

    @contextlib.contextmanager
    def skip_synchronize(self) -> Iterator[None]:
        before, self._skipping = self._skipping, True
        try:
            yield
        finally:
            self._skipping = before

    def set_backward_passes_per_step(self, passes: int) -> None:
        super().set_backward_passes_per_step(passes)
        self._reducer.passes = passes

    def step(self, closure: Closure | None = None, *arguments: Any, **options: Any) -> Any:
        if self._skipping:
            pass
        elif closure is not None:
            closure = self._reducing_after(closure)
        else:
            if self._synchronized and not self._reducer.has_new_gradients:
                warnings.warn(
                    "step() after synchronize() reduces the gradients twice; "
                    "call it within skip_synchronize()",
                    stacklevel=2,
                )
            self.synchronize()
        try:
            given = () if closure is None and not arguments else (closure, *arguments)
            return self._local_step(*given, **options)
        finally:
            self._synchronized = False

    def zero_grad(self, *arguments: Any, **options: Any) -> None:
        if self._reducer.under_way:
            raise AssertionError(
                "zero_grad() was called after backward() but before step() or synchronize(), "
                "while the gradients are being reduced"
            )
        self._reducer.discard()
        self._synchronized = False
        super().zero_grad(*arguments, **options)

    def load_state_dict(self, *arguments: Any, **options: Any) -> None:
        self._reducer.discard()
        self._synchronized = False
        super().load_state_dict(*arguments, **options)

    def _reducing_after(self, closure: Closure) -> Closure:
        def reducing() -> Any:
            loss = closure()
            self.synchronize()
            if not isinstance(self, torch.optim.LBFGS):
                return loss
            # Its line search must take the same turns on all ranks.
            exchange = self._exchange
            own = torch.as_tensor(loss).detach()
            return allreduce(own, op=exchange.reduction.op, process_set=exchange.process_set)

        return reducing


class _CombiningUpdates(Distributed):
    """Each rank takes its own step, and Adasum combines the changes of the weights."""

    def skip_synchronize(self) -> Any:
        raise AssertionError("with Adasum there is no synchronize() to skip")

    def step(self, *arguments: Any, **options: Any) -> Any:
        trained = _trained(_parameters_of(self), self._names)
        starts = [parameter.detach().clone() for parameter in trained]
        loss = self._local_step(*arguments, **options)
        with torch.no_grad():
            changes = [parameter - start for parameter, start in zip(trained, starts, strict=True)]
            exchange = self._exchange
            combined = changes and grouped_allreduce(
                changes,
                name="optimizer.changes",
                compression=exchange.compression,
                op=ReduceOp.Adasum,
                process_set=exchange.process_set,
            )
            for parameter, start, change in zip(trained, starts, combined, strict=True):
                parameter.copy_(start.add_(change))
        return loss


def _trained(parameters: list[Tensor], names: dict[Tensor, str]) -> list[Tensor]:
    """The named ones come in the order of their names, which is the same on all ranks."""
    places = {parameter: place for place, parameter in enumerate(names)}
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    return sorted(trained, key=lambda parameter: places.get(parameter, len(places)))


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


def _adopt(optimizer: Optimizer, addition: type[Distributed]) -> Distributed:
    """An object of a subclass with the same name, which shares the groups and the state."""
    local = type(optimizer)

    def step(self: Any, closure: Closure | None = None, *arguments: Any, **options: Any) -> Any:
        given = () if closure is None and not arguments else (closure, *arguments)
        return addition.step(self, *given, **options)

    # PyTorch would wrap it for its step hooks, which the local step calls already.
    cast(Any, step).hooked = True
    members = {"step": step, "__module__": __name__}
    result: Distributed = object.__new__(type(local.__name__, (addition, local), members))
    # A scheduler replaces `step` with one that is bound to the local optimizer.
    vars(result).update({name: value for name, value in vars(optimizer).items() if name != "step"})
    return result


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
) -> Distributed:
    """Returns an optimizer that steps by the gradients of all ranks, reduced during backward.

    The gradients of `backward_passes_per_step` passes are added before they are sent. `groups`, or
    `num_groups`, says which small gradients travel together; it changes only the speed.
    """
    if gradient_predivide_factor != 1 and op != ReduceOp.Average:
        raise ValueError("gradient_predivide_factor needs op=Average")
    if isinstance(optimizer, Distributed):
        raise ValueError("this optimizer is distributed already")
    parameters = _parameters_of(optimizer)
    names = _names_of(parameters, named_parameters)
    trained = _trained(parameters, names)
    together = _groups_of(trained, (num_groups or None) if groups is None else groups)
    if membership_in(global_process_set).size == 1 or process_set.included() is False:
        # As in Horovod, it then stays local, and allows any order of calls.
        result = _adopt(optimizer, Distributed)
    elif op == ReduceOp.Adasum:
        result = _adopt(optimizer, _CombiningUpdates)
    else:
        result = _adopt(optimizer, _ReducingGradients)
    reduction = Reduction(ReduceOp(op), 1 / gradient_predivide_factor, gradient_predivide_factor)
    result._exchange = Exchange(process_set, reduction, compression, sparse_as_dense)
    result._names = names
    if isinstance(result, _ReducingGradients):
        reducer = result._reducer = Reducer(result._exchange, names, backward_passes_per_step)
        reducer.in_order(parameters)
        for group in together:
            reducer.watch(group, together=True)
        reducer.watch(trained)
    result.set_backward_passes_per_step(backward_passes_per_step)
    return result
