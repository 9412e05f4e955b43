"""Changes a Keras optimizer so that it applies the gradients of all ranks."""

import functools
from collections.abc import Sequence
from typing import Any

import keras

from halay._exchange import Exchange, check_pass_count
from halay._gradients import GradientReducer
from halay._operations import ReduceOp, Reduction
from halay._traced_collectives import TracedCollectives
from halay.keras._backend import as_tensor, framework

#: A saved optimizer has this suffix on its name if it sums its accumulated passes. A setting of
#: its own would keep plain Keras from loading it.
_SUMMING = "_summing"


class _CallableList(list[Any]):
    """Horovod's scripts call `optimizer.variables()`, which Keras 3 has made a property."""

    def __call__(self) -> list[Any]:
        return list(self)


class _Distributed:
    """Comes before the optimizer's own class. All back ends update through `apply`."""

    _plain_class: type
    _reducer: GradientReducer
    #: Keras divides accumulated gradients by their number, and this factor can undo that.
    _accumulation_factor: int

    @property
    def variables(self) -> _CallableList:
        return _CallableList(super().variables)  # type: ignore[misc]

    def get_config(self: Any) -> dict[str, Any]:
        config: dict[str, Any] = self._plain_class.get_config(self)
        mark = _SUMMING if self._accumulation_factor > 1 else ""
        return config | {"name": self.name.removesuffix(_SUMMING) + mark}

    def register_local_var(self, var: Any) -> None:
        """Keeps this variable's gradient on its rank."""
        self._reducer.add_local(var)

    def apply(self: Any, grads: Sequence[Any], trainable_variables: Any = None) -> Any:
        if trainable_variables is not None:
            trainable_variables = list(trainable_variables)
            grads = _exchanged(self, list(grads), trainable_variables)
        elif self.built:
            grads = _exchanged(self, list(grads), self._trainable_variables)
        return self._plain_class.apply(self, grads, trainable_variables)


@framework.unconverted
def _exchanged(optimizer: Any, gradients: list[Any], variables: list[Any]) -> Sequence[Any]:
    if len(gradients) != len(variables):
        raise ValueError(f"there are {len(gradients)} gradients for {len(variables)} variables")
    if gradients and optimizer.gradient_accumulation_steps:
        return _reduce_when_due(optimizer, gradients, variables)
    return list(optimizer._reducer.reduce(gradients, variables))


def _reduce_when_due(optimizer: Any, gradients: list[Any], variables: list[Any]) -> list[Any]:
    """Returns what Keras is to add to its accumulators.

    In the last pass before an update, that is the reduced sum of all passes, and the accumulators
    are emptied first. The ranks then exchange once for each update, and end with the same bits.
    """
    if not optimizer.built:
        with keras.name_scope(optimizer.name, caller=optimizer):
            optimizer.build(variables)
    is_due = (optimizer._iterations + 1) % optimizer.gradient_accumulation_steps == 0
    is_eager = not framework.is_tracing()
    if is_eager and not is_due:
        return gradients
    # An eager rank may have used in an earlier pass what it has not used in this one.
    places = [place for place, gradient in enumerate(gradients) if gradient is not None or is_eager]
    used = [variables[place] for place in places]
    own = [None if gradients[at] is None else framework.to_dense(gradients[at]) for at in places]
    sums = [optimizer._accumulated_gradients[optimizer._get_variable_index(each)] for each in used]
    scale = optimizer.loss_scale_factor or 1  # Keras unscales a gradient before it accumulates it.

    def total_of(gradient: Any, earlier: Any) -> Any:
        if gradient is None and not keras.ops.any(earlier.value != 0):
            return None
        total = earlier.value * scale + (0 if gradient is None else gradient)
        return total * optimizer._accumulation_factor

    def reduced() -> list[Any]:
        return list(optimizer._reducer.reduce(list(map(total_of, own, sums)), used))

    results = list(gradients)
    chosen = reduced() if is_eager else keras.ops.cond(is_due, reduced, lambda: own)
    for place, result in zip(places, chosen, strict=True):
        results[place] = result
    for earlier in sums:
        earlier.assign(keras.ops.where(is_due, 0, earlier.value))
    return results


def average_accumulated_gradients(optimizer: Any) -> None:
    """Lets one rank's optimizer stand for all, and leaves the next update the same. Collective."""
    reducer, inner = reducer_of(optimizer), inner_of(optimizer)
    if not reducer or not reducer.exchange.member or not inner.gradient_accumulation_steps:
        return
    pairs = zip(inner._accumulated_gradients, inner._trainable_variables, strict=True)
    sums = [total for total, variable in pairs if not reducer.is_local(variable)]
    collectives = TracedCollectives(framework, reducer.exchange.process_set)
    means = collectives.allreduce(list(map(as_tensor, sums)), "accumulated", Reduction())
    for total, mean in zip(sums, means, strict=True):
        total.assign(mean)


def summed_passes(optimizer: Any) -> int:
    """Returns how many passes a loaded optimizer summed, and did not average, when it was saved."""
    inner = inner_of(optimizer)
    return int(inner.gradient_accumulation_steps) if inner.name.endswith(_SUMMING) else 1


def inner_of(optimizer: Any) -> Any:
    """Returns the optimizer that a LossScaleOptimizer wraps, or else `optimizer` itself."""
    is_scaling = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
    return optimizer.inner_optimizer if is_scaling else optimizer


def reducer_of(optimizer: Any) -> GradientReducer | None:
    """Returns None for an optimizer that is not distributed."""
    inner = inner_of(optimizer)
    return inner._reducer if isinstance(inner, _Distributed) else None


def distribute(
    optimizer: Any,
    exchange: Exchange,
    passes: int,
    averages_passes: bool,
    scales_local: bool,
) -> Any:
    """Changes `optimizer` in place, so that it keeps its state, and returns it."""
    if not isinstance(optimizer, keras.optimizers.Optimizer):
        raise ValueError(f"expected an optimizer of Keras 3, not {optimizer!r}")
    if exchange.reduction.op not in (ReduceOp.Average, ReduceOp.Sum):
        raise ValueError(
            f"a Keras optimizer takes Average or Sum, not {exchange.reduction.op.name}"
        )
    inner = inner_of(optimizer)
    _set_passes(inner, passes)
    plain = getattr(inner, "_plain_class", type(inner))
    members = {
        # With the plain class's name and module, a saved model also loads without halay.
        "__module__": plain.__module__,
        "_plain_class": plain,
        "_reducer": GradientReducer(framework, exchange, scales_local),
        "_accumulation_factor": 1 if averages_passes else passes,
    }
    inner.__class__ = type(keras.saving.get_registered_name(plain), (_Distributed, plain), members)
    if inner is not optimizer:
        optimizer.register_local_var = inner.register_local_var
    _make_loss_scaling_agree()
    return optimizer


def _set_passes(optimizer: Any, passes: int) -> None:
    """Keras's own accumulation is used, since a saved model restores its variables."""
    steps = optimizer.gradient_accumulation_steps
    check_pass_count(passes)
    if passes in (1, steps):
        return
    if steps:
        raise ValueError(
            f"backward_passes_per_step is {passes}, but gradient_accumulation_steps is {steps}"
        )
    if optimizer.built:
        raise ValueError("backward_passes_per_step needs an optimizer that has not been built yet")
    optimizer.gradient_accumulation_steps = passes


@functools.cache
def _make_loss_scaling_agree() -> None:
    """Makes all ranks skip a step in which any of them has overflowed.

    A LossScaleOptimizer decides that before it calls the distributed optimizer. Its class is
    patched, since `compile` may create it after the script has called halay.
    """
    check_own = keras.optimizers.LossScaleOptimizer.check_finite

    @framework.unconverted
    def check_finite(self: Any, grads: Sequence[Any]) -> Any:
        is_finite = check_own(self, grads)
        reducer = reducer_of(self)
        if reducer is None or reducer.exchange.member is None:
            return is_finite
        collectives = TracedCollectives(framework, reducer.exchange.process_set)
        overflows = keras.ops.cast(keras.ops.logical_not(is_finite), "int32")
        return collectives.allreduce([overflows], None, Reduction(ReduceOp.Max))[0] == 0

    keras.optimizers.LossScaleOptimizer.check_finite = check_finite
