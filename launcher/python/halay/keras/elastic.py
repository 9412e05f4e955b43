"""Keras training that resumes from its last commit when `halay run` restarts the job."""

from typing import Any

import keras

from halay._elastic.run import run
from halay._elastic.state import State
from halay.keras._backend import framework
from halay.keras._distributed import average_accumulated_gradients, inner_of

__all__ = [
    "CommitStateCallback",
    "KerasState",
    "UpdateBatchStateCallback",
    "UpdateEpochStateCallback",
    "run",
]


def _with_current_variables(model: Any) -> Any:
    """During `fit` on JAX, the variables are empty until a callback reads its `model`."""
    reader = keras.callbacks.Callback()
    reader.set_model(model)
    return reader.model


def _values_of(variables: list[Any]) -> list[Any]:
    return [keras.ops.convert_to_numpy(variable).copy() for variable in variables]


def _assign(variables: list[Any], values: list[Any]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


class KerasState(State):
    """Holds a model, its optimizer and any other values, each as an attribute.

    Layers and optimizers are restored in place, and any other value is pickled. A restart also
    restores each rank's random state, with that of the model's dropout.
    """

    def __init__(self, model: Any, optimizer: Any = None, **kwargs: Any) -> None:
        if not model.built:
            raise ValueError("the model has no weights yet; call model.build(input_shape) first")
        optimizer = getattr(model, "optimizer", None) if optimizer is None else optimizer
        if optimizer is not None and not optimizer.built:
            optimizer.build(model.trainable_variables)
        super().__init__({"model": model, "optimizer": optimizer} | kwargs)

    def _is_restored_in_place(self, value: object) -> bool:
        is_keras = isinstance(value, keras.Layer | keras.optimizers.Optimizer)
        return is_keras or super()._is_restored_in_place(value)

    def _variables_of(self, value: Any) -> list[Any] | None:
        _with_current_variables(self.model)
        if isinstance(value, keras.optimizers.Optimizer):
            return list(value.variables)
        return value.weights if isinstance(value, keras.Layer) else None

    def _get_contents(self, value: Any) -> Any:
        variables = self._variables_of(value)
        return super()._get_contents(value) if variables is None else _values_of(variables)

    def _set_contents(self, value: Any, contents: Any) -> None:
        variables = self._variables_of(value)
        if variables is None:
            return super()._set_contents(value, contents)
        if len(variables) != len(contents):
            raise ValueError(
                f"the commit has {len(contents)} variables for {value.name}, which has "
                f"{len(variables)}; build it before you create the state"
            )
        _assign(variables, contents)

    def _persist(self) -> None:
        _with_current_variables(self.model)
        average_accumulated_gradients(self.optimizer)  # All ranks resume from one rank's state.
        super()._persist()

    def _optimizer_settings(self) -> list[dict[str, Any]]:
        if self.optimizer is None:
            return []
        config = inner_of(self.optimizer).get_config()
        config["lr"] = config.pop("learning_rate", None)
        return [{name: value for name, value in config.items() if isinstance(value, int | float)}]

    def _seeds(self) -> list[Any]:
        model = _with_current_variables(self.model)
        return [each for each in model.variables if each.name == "seed_generator_state"]

    def _get_random_state(self) -> tuple[Any, ...]:
        return *super()._get_random_state(), _values_of(self._seeds()), framework.get_random_state()

    def _set_random_state(self, state: tuple[Any, ...]) -> None:
        super()._set_random_state(state)
        _assign(self._seeds(), state[2])
        framework.set_random_state(state[3])


class CommitStateCallback(keras.callbacks.Callback):
    """Commits after every `batches_per_commit` batches, and after each epoch."""

    def __init__(self, state: State, batches_per_commit: int = 1) -> None:
        super().__init__()
        if batches_per_commit < 1:
            raise ValueError(f"batches_per_commit takes a count above 0, not {batches_per_commit}")
        self.state = state
        self.batches_per_commit = batches_per_commit
        self._batches = 0

    def on_train_begin(self, logs: Any = None) -> None:
        self._batches = 0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._batches += 1
        if self._batches % self.batches_per_commit == 0:
            self.state.commit()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.state.commit()


class UpdateBatchStateCallback(keras.callbacks.Callback):
    """Keeps the number of the last finished batch in `state.batch`, and 0 between epochs."""

    def __init__(self, state: State) -> None:
        super().__init__()
        self.state = state

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.state.batch = batch

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.state.batch = 0


class UpdateEpochStateCallback(keras.callbacks.Callback):
    """Counts the finished epochs in `state.epoch`."""

    def __init__(self, state: State) -> None:
        super().__init__()
        self.state = state

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.state.epoch += 1
