"""The callback that gives all ranks the same weights and optimizer state."""

import itertools
from collections.abc import Iterable
from typing import Any

import keras

from halay import _native
from halay._objects import allgather_object
from halay._process_set import ProcessSet, global_process_set
from halay.keras._backend import broadcast_variables
from halay.keras._distributed import average_accumulated_gradients, inner_of, reducer_of


class BroadcastGlobalVariablesCallback(keras.callbacks.Callback):
    """Sends the weights and the optimizer's state of `root_rank` before the first batch.

    They go to the optimizer's process set. `local_variables` keep each rank's own values, and so do
    the optimizer's local variables. `device` has no effect.
    """

    def __init__(
        self, root_rank: int, device: str = "", local_variables: Iterable[Any] | None = None
    ) -> None:
        super().__init__()
        self.root_rank = root_rank
        self._local = list(local_variables or ())
        self._sent: set[int] = set()
        self._has_trained = False

    def register_local_var(self, var: Any) -> None:
        self._local.append(var)

    def set_model(self, model: Any) -> None:
        super().set_model(model)
        # Keras turns XLA on by default where it finds a GPU, and XLA cannot compile the exchange.
        is_shared = self._process_set().size() != 1
        if keras.backend.backend() == "tensorflow" and is_shared and model.jit_compile:
            _native.info("XLA cannot compile the exchange of gradients, so jit_compile is now off")
            model.jit_compile = False
            model.train_function = None

    def on_train_begin(self, logs: Any = None) -> None:
        model = self.model
        self._sent, self._has_trained = set(), False
        is_plain = reducer_of(model.optimizer) is None and self._process_set().size() != 1
        if is_plain and type(model).train_step is keras.Model.train_step:
            _native.warn(
                "the model's optimizer is not distributed, so each rank trains alone; use "
                "hvd.DistributedOptimizer, or hvd.load_model for a saved model"
            )
        if model.built or type(model).call is keras.Model.call:
            self._send_all()
            return

        # On TensorFlow, a model without an input shape has no weights until it has seen a batch.
        train = model.train_function

        def build_then_train(batches: Any) -> Any:
            model.train_function = train
            first = next(batches)
            model(keras.utils.unpack_x_y_sample_weight(first)[0])
            self._send_all()
            return train(itertools.chain([first], batches))

        model.train_function = build_then_train

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not self._has_trained:
            self._has_trained = True
            self._send(self.model.weights)  # A custom train_step may have created more.

    def _process_set(self) -> ProcessSet:
        reducer = reducer_of(getattr(self.model, "optimizer", None))
        return reducer.exchange.process_set if reducer else global_process_set

    def _local_variables(self) -> list[Any]:
        reducer = reducer_of(self.model.optimizer)
        return self._local + (reducer.local_variables if reducer else [])

    def _send_all(self) -> None:
        model, optimizer = self.model, self.model.optimizer
        self._send(model.weights)
        if optimizer is None or self._process_set().included() is False:
            return
        # Perhaps only one rank has loaded a checkpoint, which has built its optimizer.
        own = int(inner_of(optimizer)._iterations)
        passes = allgather_object(own if optimizer.built else None, "passes", self._process_set())
        if set(passes) != {None} and not optimizer.built:
            optimizer.build(model.trainable_variables)
        if own > 0 and set(passes) == {own}:  # An earlier `fit` may have ended within an update.
            average_accumulated_gradients(optimizer)
        # Keras names an optimizer's slot after the path of its weight.
        local = tuple(each.path.replace("/", "_") + "_" for each in self._local_variables())
        self._send([each for each in optimizer.variables if not each.name.startswith(local)])

    def _send(self, variables: list[Any]) -> None:
        left_out = self._sent | set(map(id, self._local_variables()))
        wanted = [variable for variable in variables if id(variable) not in left_out]
        self._sent |= set(map(id, wanted))
        if self._process_set().included() is not False:
            broadcast_variables(wanted, self.root_rank, self._process_set(), "variables")
