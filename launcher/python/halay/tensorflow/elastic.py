"""TensorFlow training that resumes from its last commit when `halay run` restarts the job."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from halay._elastic.run import run
from halay._elastic.state import ObjectState, State
from halay.keras.elastic import KerasState

__all__ = ["ObjectState", "TensorFlowKerasState", "TensorFlowState", "run"]

_VARIABLES = " variables"


class TensorFlowKerasState(KerasState):
    """A `halay.keras.elastic.KerasState`. `backend` has no effect."""

    def __init__(
        self, model: Any, optimizer: Any = None, backend: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(model, optimizer, **kwargs)


class TensorFlowState(State):
    """Holds variables, which are restored in place, and any other values as attributes.

    In a graph, the defaults are all global variables and the default session.
    """

    def __init__(
        self, variables: Iterable[Any] | None = None, session: Any = None, **kwargs: Any
    ) -> None:
        self.session = session or tf.compat.v1.get_default_session()
        if tf.executing_eagerly() and variables is None:
            raise ValueError("only a session's graph has global variables; give `variables`")
        if not tf.executing_eagerly() and self.session is None:
            raise ValueError("the variables of a graph need a `session`")
        self.variables = list(tf.compat.v1.global_variables() if variables is None else variables)
        super().__init__(kwargs)

    def _get_extras(self) -> dict[str, Any]:
        if self.session:
            return {_VARIABLES: self.session.run(self.variables)}
        return {_VARIABLES: [variable.numpy() for variable in self.variables]}

    def _set_extras(self, entries: dict[str, Any]) -> None:
        pairs = list(zip(self.variables, entries[_VARIABLES], strict=True))
        if not self.session:
            for variable, value in pairs:
                variable.assign(value)
            return
        # A monitored session's graph takes no new ops, so the initializers do the assigning.
        feeds = {variable.initializer.inputs[1]: value for variable, value in pairs}
        self.session.run([variable.initializer for variable in self.variables], feeds)
