"""Converts an optimizer into a distributed one, in place."""

import contextlib
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

from torch import Tensor
from torch.optim import Optimizer

from halay._torch_adapter import eager
from halay.torch._checksums import encode_max_and_min, max_differs_from_min
from halay.torch._gradient_state import GradientState
from halay.torch._reducer import Exchange, Reducer
from halay.torch._replica_sync import ReplicaSync

Closure = Callable[[], Any]


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


class DistributedOptimizerBase(Optimizer):
    """The methods that DistributedOptimizer adds to an optimizer's class.

    The subclasses in `_steps` exchange gradients or updates. This class alone exchanges nothing.
    """

    backward_passes_per_step: int
    #: Each of these functions is called once, before the next step.
    _before_next_step: list[Callable[[], None]]
    _local_class: type[Optimizer]
    _kind: type["DistributedOptimizerBase"]
    #: The wrapper that a scheduler had installed as the optimizer's `step`, if any.
    _scheduled_step: Callable[..., Any] | None
    _exchange: Exchange
    _names: dict[Tensor, str]
    _replica_sync: ReplicaSync
    _reducer: Reducer
    #: Each gradient's count of reductions at the time of the last step.
    _consumed: dict[GradientState, int]
    _is_skipping: bool
    _check_is_due: bool

    def synchronize(self) -> None:
        """Reduces gradients that the script has assigned itself. `backward` reduces its own."""

    @contextlib.contextmanager
    def skip_synchronize(self) -> Iterator[None]:
        """Within this context, `step` uses the gradients as they are."""
        before, self._is_skipping = self._is_skipping, True
        try:
            yield
        finally:
            self._is_skipping = before

    def set_backward_passes_per_step(self, passes: int) -> None:
        if passes < 1:
            raise ValueError(f"backward_passes_per_step must be at least 1, not {passes}")
        self.backward_passes_per_step = self._reducer.passes = passes

    def step(self, closure: Closure | None = None, *arguments: Any, **options: Any) -> Any:
        self._begin_step()
        return self._local_step(closure, *arguments, **options)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        self._watch()

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        state = cast(Any, self).__getstate__()
        local = {name: value for name, value in state.items() if name not in _ADDED}
        settings = (
            self._kind,
            self._exchange,
            list(self._names.items()),
            self.backward_passes_per_step,
        )
        return _copy_of, (self._local_class, local, *settings)

    def _local_step(self, closure: Closure | None, *arguments: Any, **options: Any) -> Any:
        given = () if closure is None and not arguments else (closure, *arguments)
        return (self._scheduled_step or super().step)(*given, **options)

    def _watch(self) -> None:
        for parameter in parameters_of(self):
            self._names.setdefault(parameter, f"noname.{len(self._names)}")

    @eager
    def _begin_step(self) -> bool:
        """Prepares a step, and returns whether there are other ranks to exchange with."""
        while self._before_next_step:
            self._before_next_step.pop()()
        self._watch()
        if self._exchange.member is None:
            return False
        active_optimizers[self._reducer.number, id(self._reducer.coordinator)] = self
        return True

    def _wait_for_step(self, due: Iterable[Reducer], needs_comparison: Callable[[], bool]) -> bool:
        """Waits until all ranks reach this step, and reduces the `due` gradients meanwhile.

        Returns whether `needs_comparison` returned true on any rank.
        """
        settings = encode_max_and_min(self._replica_sync.settings_checksum(self))
        is_due = self._replica_sync.check_is_due
        any_needs_comparison, is_due_anywhere, *settings = self._reducer.coordinator.negotiate(
            due, lambda: [needs_comparison(), is_due, *settings]
        )
        self._check_is_due = bool(is_due_anywhere) or max_differs_from_min(*settings)
        return bool(any_needs_comparison)


#: The attributes that `distribute` adds. They are left out of the local optimizer's pickled state.
_ADDED = {*DistributedOptimizerBase.__annotations__, "step"}
#: The optimizers that `join` must bring up to date. The key is an optimizer's number and the `id`
#: of its process set's Coordinator.
active_optimizers: weakref.WeakValueDictionary[tuple[int, int], DistributedOptimizerBase] = (
    weakref.WeakValueDictionary()
)


def distribute(
    optimizer: Optimizer,
    kind: type[DistributedOptimizerBase],
    exchange: Exchange,
    names: dict[Tensor, str],
    passes: int,
) -> DistributedOptimizerBase:
    """Changes the optimizer's class to a subclass of `kind` and of its own class.

    The object and the name of its class stay the same, so existing schedulers keep working.
    """
    before: Any = optimizer
    local = (
        before._local_class if isinstance(optimizer, DistributedOptimizerBase) else type(optimizer)
    )
    scheduled = vars(optimizer).pop("step", None)
    if isinstance(optimizer, DistributedOptimizerBase):
        scheduled = optimizer._scheduled_step
    addition = kind
    if exchange.process_set.included() is not None and exchange.member is None:
        # As in Horovod, the optimizer stays local on a rank that has nobody to exchange with.
        addition = DistributedOptimizerBase

    def step(self: Any, closure: Closure | None = None, *arguments: Any, **options: Any) -> Any:
        return addition.step(self, closure, *arguments, **options)

    # A scheduler checks for an attribute that it has set on `step`, so that is copied. `hooked`
    # keeps PyTorch from adding the step hooks, which the local `step` already runs.
    vars(step).update(getattr(scheduled, "__dict__", {}), hooked=True)
    vars(step).pop("__wrapped__", None)
    members = {"step": step, "__module__": __name__}
    optimizer.__class__ = type(local.__name__, (addition, local), members)
    result = cast(DistributedOptimizerBase, optimizer)
    own = set(parameters_of(optimizer))
    result._names = {parameter: name for parameter, name in names.items() if parameter in own}
    result._local_class, result._scheduled_step, result._exchange = local, scheduled, exchange
    result._kind = kind
    result._replica_sync = ReplicaSync(exchange.process_set, result._names)
    result._reducer = Reducer(exchange, result._names, passes)
    result._before_next_step, result._consumed = [], {}
    result._is_skipping = result._check_is_due = False
    result.set_backward_passes_per_step(passes)
    DistributedOptimizerBase._watch(result)
    return result


def _copy_of(
    local_class: type[Optimizer],
    state: dict[str, Any],
    kind: type[DistributedOptimizerBase],
    exchange: Exchange,
    names: list[tuple[Tensor, str]],
    passes: int,
) -> DistributedOptimizerBase:
    """Rebuilds a pickled or copied optimizer. Saved files refer to this function by name.

    It is not collective, so a single rank may make a copy, which exchanges nothing until it is
    used.
    """
    local: Any = object.__new__(local_class)
    local.__setstate__(state)
    result = distribute(local, kind, exchange, dict(names), passes)
    result._watch()
    return result
