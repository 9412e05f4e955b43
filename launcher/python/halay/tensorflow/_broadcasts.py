"""Broadcasts of variables, and the collectives on objects. They need no `session`."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import tensorflow as tf

from halay import _objects
from halay._frameworks import tensorflow as framework
from halay._process_set import ProcessSet, global_process_set
from halay._traced_collectives import TracedCollectives

T = TypeVar("T")


@framework.unconverted
def broadcast_(
    variables: Iterable[Any],
    root_rank: int,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> list[Any]:
    """Assigns the values of `root_rank` to the variables, and returns those values."""
    variables = list(variables)
    if not variables:
        return []
    values = [tf.stop_gradient(tf.convert_to_tensor(variable)) for variable in variables]
    received = TracedCollectives(framework, process_set).broadcast(values, root_rank, name)
    # A Keras variable's own `assign` returns no op for a session to run.
    targets = [each if isinstance(each, tf.Variable) else each.value for each in variables]
    assigned = [target.assign(value) for target, value in zip(targets, received, strict=True)]
    with tf.control_dependencies(assigned):
        return list(map(tf.identity, received))


@framework.unconverted
def broadcast_variables(
    variables: Iterable[Any],
    root_rank: int,
    process_set: ProcessSet = global_process_set,
    inplace: bool = False,
) -> Any:
    """Gives the variables the values of `root_rank`. For a session, it returns an op to run."""
    values = broadcast_(variables, root_rank, None, process_set)
    return values if tf.compat.v1.executing_eagerly_outside_functions() else tf.group(values)


def broadcast_global_variables(root_rank: int) -> Any:
    """Returns an op that broadcasts all variables of the default graph."""
    if tf.compat.v1.executing_eagerly_outside_functions():
        raise RuntimeError(
            "only a session's graph has global variables; use broadcast_variables(variables, "
            "root_rank)"
        )
    return broadcast_variables(tf.compat.v1.global_variables(), root_rank)


class BroadcastGlobalVariablesHook(tf.compat.v1.train.SessionRunHook):
    """Broadcasts all variables, with the global step, once a session has been created."""

    def __init__(self, root_rank: int, device: str = "") -> None:
        self.root_rank = root_rank
        self._op: Any = None

    def begin(self) -> None:
        if self._op is None or self._op.graph is not tf.compat.v1.get_default_graph():
            self._op = broadcast_global_variables(self.root_rank)

    def after_create_session(self, session: Any, coord: Any) -> None:
        session.run(self._op)


def broadcast_object(
    obj: T,
    root_rank: int = 0,
    session: Any = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> T:
    """Returns the object of `root_rank`. On the other ranks, `obj` is ignored."""
    return _objects.broadcast_object(obj, root_rank, name, process_set)


def broadcast_object_fn(
    root_rank: int = 0,
    session: Any = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Callable[[T], T]:
    """Returns `broadcast_object` with these arguments given."""
    return lambda obj: _objects.broadcast_object(obj, root_rank, name, process_set)


def allgather_object(
    obj: T,
    session: Any = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> list[T]:
    """Returns every rank's object, in rank order."""
    return _objects.allgather_object(obj, name, process_set)
