"""The distributed forms of a `tf.compat.v1` optimizer."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from halay._frameworks import tensorflow as framework
from halay._gradients import GradientReducer

Pairs = list[tuple[Any, Any]]


class ReducingGradients(tf.compat.v1.train.Optimizer):
    """Reduces in `compute_gradients`, so that a script may clip before `apply_gradients`."""

    def __init__(
        self, optimizer: Any, reducer: GradientReducer, name: str | None, use_locking: bool
    ) -> None:
        super().__init__(use_locking, name or f"Distributed{type(optimizer).__name__}")
        self._optimizer = optimizer
        self._reducer = reducer
        self._has_computed = False

    def register_local_var(self, var: Any) -> None:
        """Keeps this variable's gradient on its rank."""
        self._reducer.add_local(var)

    @framework.unconverted
    def compute_gradients(self, *arguments: Any, **options: Any) -> Pairs:
        pairs = self._optimizer.compute_gradients(*arguments, **options)
        self._has_computed = True
        return self._exchanged_pairs(pairs)

    @framework.unconverted
    def apply_gradients(
        self, grads_and_vars: Iterable[Any], global_step: Any = None, name: str | None = None
    ) -> Any:
        return self._optimizer.apply_gradients(self._to_apply(grads_and_vars), global_step, name)

    def get_slot(self, *arguments: Any, **options: Any) -> Any:
        return self._optimizer.get_slot(*arguments, **options)

    def get_slot_names(self) -> Any:
        return self._optimizer.get_slot_names()

    def variables(self) -> Any:
        return self._optimizer.variables()

    def _to_apply(self, pairs: Iterable[Any]) -> Pairs:
        """A script may take its gradients from `tf.gradients`, which has not exchanged them."""
        return list(pairs) if self._has_computed else self._exchanged_pairs(pairs)

    def _exchanged_pairs(self, pairs: Iterable[Any]) -> Pairs:
        gradients, variables = map(list, zip(*pairs, strict=True))
        return list(zip(self._exchanged(gradients, variables), variables, strict=True))

    def _exchanged(self, gradients: list[Any], variables: list[Any]) -> list[Any]:
        return self._reducer.reduce(gradients, variables)


class AccumulatingGradients(ReducingGradients):
    """Sums the gradients of several passes on each rank. The last pass reduces and applies them."""

    def __init__(self, *arguments: Any, passes: int, averages_passes: bool) -> None:
        super().__init__(*arguments)
        self._passes = passes
        self._factor = 1 / passes if averages_passes else 1
        self._counter: Any = None
        self._sums: dict[int, Any] = {}
        self._is_due: Any = None

    def _exchanged(self, gradients: list[Any], variables: list[Any]) -> list[Any]:
        if self._counter is None:
            self._counter = _local_zeros([], tf.int64)
        places = [place for place, gradient in enumerate(gradients) if gradient is not None]
        used = [variables[place] for place in places]
        for variable in used:
            if id(variable) not in self._sums:
                self._sums[id(variable)] = _local_zeros(variable.shape, variable.dtype)
        sums = [self._sums[id(variable)] for variable in used]
        totals = [
            tf.identity(total.assign_add(framework.to_dense(gradients[place])))
            for total, place in zip(sums, places, strict=True)
        ]

        def reduced() -> list[Any]:
            results = [total * self._factor for total in self._reducer.reduce(totals, used)]
            with tf.control_dependencies(results):
                emptied = [total.assign(tf.zeros_like(total)) for total in sums]
            with tf.control_dependencies(emptied):
                return list(map(tf.identity, results))

        self._is_due = tf.equal(self._counter.assign_add(1) % self._passes, 0)
        results = tf.nest.flatten(tf.cond(self._is_due, reduced, lambda: totals))
        by_place = dict(zip(places, results, strict=True))
        return [by_place.get(place) for place in range(len(gradients))]

    @framework.unconverted
    def apply_gradients(
        self, grads_and_vars: Iterable[Any], global_step: Any = None, name: str | None = None
    ) -> Any:
        pairs = self._to_apply(grads_and_vars)

        def update() -> Any:
            with tf.control_dependencies(
                [tf.group(self._optimizer.apply_gradients(pairs, None, name))]
            ):
                return tf.constant(True)

        # The global step counts every pass, as in Horovod.
        with tf.control_dependencies([tf.cond(self._is_due, update, lambda: tf.constant(False))]):
            return tf.group(*([] if global_step is None else [global_step.assign_add(1)]))


class CombiningUpdates(ReducingGradients):
    """Each rank updates from its own gradients, and Adasum then combines the changes."""

    def _exchanged(self, gradients: list[Any], variables: list[Any]) -> list[Any]:
        return gradients

    @framework.unconverted
    def apply_gradients(
        self, grads_and_vars: Iterable[Any], global_step: Any = None, name: str | None = None
    ) -> Any:
        pairs = list(grads_and_vars)
        variables = [
            variable
            for gradient, variable in pairs
            if gradient is not None and not self._reducer.is_local(variable)
        ]
        # A plain read may share the memory that the update overwrites.
        starts = [tf.raw_ops.DeepCopy(x=variable) for variable in variables]
        with tf.control_dependencies(starts):
            updated = tf.group(self._optimizer.apply_gradients(pairs, global_step, name))
        with tf.control_dependencies([updated]):
            own = [each.read_value() - start for each, start in zip(variables, starts, strict=True)]
        changes = self._reducer.reduce(own, variables)
        triples = zip(variables, starts, changes, strict=True)
        return tf.group([variable.assign(start + change) for variable, start, change in triples])


def _local_zeros(shape: Any, dtype: Any) -> Any:
    """Returns a variable that is neither saved nor broadcast."""
    with tf.init_scope():
        return tf.compat.v1.Variable(
            tf.zeros(shape, dtype),
            trainable=False,
            collections=[tf.compat.v1.GraphKeys.LOCAL_VARIABLES],
            name="halay_accumulated",
            use_resource=True,
        )
