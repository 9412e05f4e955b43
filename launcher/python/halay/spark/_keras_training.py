"""Trains a Keras model with its own `fit`, on a rank of `KerasEstimator`."""

import math
from pathlib import Path
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

import halay.keras as hvd
import halay.numpy as arrays
from halay.keras._distributed import inner_of
from halay.keras._sync_batch_norm import SyncBatchNormalization
from halay.spark._columns import BadInput
from halay.spark._epochs import (
    Checkpoints,
    Order,
    Plan,
    describe_model,
    name_of,
    own_share,
    read_batch,
    require_classes,
    require_finite,
    require_output_for_each,
    seed_for,
    validation_rows,
)
from halay.spark._host_rows import HostRows
from halay.spark._keras import arranged, in_order, structure_of

_WRITERS = (keras.callbacks.ModelCheckpoint, keras.callbacks.CSVLogger, keras.callbacks.TensorBoard)
#: EarlyStopping, ReduceLROnPlateau and ModelCheckpoint keep these from one epoch to the next.
_COUNTS = {"best", "best_epoch", "best_weights", "cooldown_counter", "stopped_epoch", "wait"}


class _Feed:
    """Turns rows into what `fit` and `evaluate` take."""

    def __init__(self, objects: dict[str, Any], plan: Plan, rows: HostRows) -> None:
        self._plan, self._transform = plan, objects["transformation_fn"]
        model, names = objects["model"], plan.layout.names
        self._features, self._labels = (
            names[: plan.layout.features],
            names[plan.layout.features :][: plan.labels],
        )
        self._inputs = structure_of(model, "inputs")
        sample = read_batch(rows.train, [0], plan, self._transform)
        given = arranged(self._inputs, self._features, sample.features)
        self._outputs = model(given, training=False)
        outputs = in_order(self._outputs, self._labels)
        require_output_for_each(plan.labels, len(outputs))
        self.shapes = [tuple(each.shape[1:]) for each in outputs]
        losses = in_order(objects["loss"], self._labels)
        self.losses = losses * plan.labels if len(losses) == 1 else losses
        self._term_axes = list(
            map(_axes_of_terms, self.losses, self._shaped(sample.labels), outputs)
        )

    def by_label(self, values: list[Any]) -> Any:
        return arranged(self._outputs, self._labels, values)

    def _shaped(self, labels: list[NDArray[Any]]) -> list[NDArray[Any]]:
        return [
            label.reshape(-1, *shape) if label[0].size == math.prod(shape) else label
            for label, shape in zip(labels, self.shapes, strict=True)
        ]

    def __call__(self, split: list[Any], rows: NDArray[np.int64], factor: float) -> tuple[Any, ...]:
        batch = read_batch(split, rows, self._plan, self._transform)
        given = np.ones(len(rows), np.float32) if batch.weights is None else batch.weights
        weights = [
            given.reshape(-1, *[1] * (axes - 1)) * np.float32(factor) for axes in self._term_axes
        ]
        inputs = arranged(self._inputs, self._features, batch.features)
        return inputs, self.by_label(self._shaped(batch.labels)), self.by_label(weights)


def _axes_of_terms(loss: Any, label: NDArray[Any], output: Any) -> int:
    """Sample weights need as many axes as the loss's terms, or they would broadcast wrongly."""
    if loss is None:
        return 1
    function = keras.losses.get(loss)
    unreduced = function.call if isinstance(function, keras.Loss) else function
    return len(unreduced(keras.ops.convert_to_tensor(label, output.dtype), output).shape)


class _Batches(keras.utils.PyDataset):
    def __init__(self, count: int, batch_at: Any) -> None:
        super().__init__()
        self._count, self._batch_at = count, batch_at

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Any:
        return self._batch_at(index)


class _Epochs(keras.callbacks.Callback):
    """Chooses each epoch's batches, and gives the later callbacks the scores of all ranks' rows."""

    def __init__(self, feed: _Feed, plan: Plan, rows: HostRows, order: Order) -> None:
        super().__init__()
        self._feed, self._plan, self._rows, self._order = feed, plan, rows, order
        self._epoch = 0
        self.batches = _Batches(order.steps_per_epoch, self._training_batch)

    def _training_batch(self, step: int) -> tuple[Any, ...]:
        batch = self._order.batch(self._epoch, step)
        own = own_share(batch)
        # The optimizer averages the ranks' mean losses, so a larger share must count for more.
        factor = 1 if len(own) == len(batch) else len(own) * hvd.size() / len(batch)
        return self._feed(self._rows.train, own, factor)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch
        keras.utils.set_random_seed(seed_for(self._plan, epoch))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs.update(self._scores_of_all_ranks())
        require_finite(logs["loss"])
        if not (split := self._rows.validation):
            return
        rows, size = validation_rows(split, self._plan)
        own = np.array_split(rows, hvd.size())[hvd.rank()]
        self.model.reset_metrics()
        if count := math.ceil(len(own) / size):
            batches = _Batches(count, lambda at: self._feed(split, own[at * size :][:size], 1))
            self.model.evaluate(batches, verbose=0)
        logs.update({f"val_{name}": value for name, value in self._scores_of_all_ranks().items()})

    def _scores_of_all_ranks(self) -> dict[str, Any]:
        """A metric's variables are counts and sums, so their totals give the score of all rows."""
        variables = [each for metric in self.model.metrics for each in metric.variables]
        totals = arrays.grouped_allreduce(_values_of(variables), op=arrays.Sum, name="scores")
        _assign(variables, totals)
        scores = self.model.get_metrics_result().items()
        return {name: keras.ops.convert_to_numpy(score).tolist() for name, score in scores}


def _values_of(variables: list[Any]) -> list[NDArray[Any]]:
    return [np.array(keras.ops.convert_to_numpy(each.value)) for each in variables]


def _assign(variables: list[Any], values: list[NDArray[Any]]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


class _Saving(keras.callbacks.Callback):
    """Comes last. It saves the model, the history, and the counts of the other callbacks."""

    def __init__(self, checkpoints: Checkpoints, others: list[Any], model: Any) -> None:
        super().__init__()
        self._checkpoints, self._others = checkpoints, others
        self._variables = [*model.variables, *model.optimizer.variables]
        self.state = checkpoints.load() or {"epochs": 0, "history": {}, "has_stopped": False}
        if "variables" in self.state:
            _assign(self._variables, self.state["variables"])

    def on_train_begin(self, logs: Any = None) -> None:
        saved = self.state.get("callbacks", ())
        for callback, (name, values) in zip(self._others, saved, strict=False):
            if name == type(callback).__name__:
                vars(callback).update(values)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        for name, value in logs.items():
            self.state["history"].setdefault(name, []).append(np.asarray(value).tolist())
        if hvd.rank() > 0:
            return
        self.state |= {"epochs": epoch + 1, "has_stopped": self.model.stop_training}
        counts = [
            (type(each).__name__, {name: vars(each)[name] for name in _COUNTS & vars(each).keys()})
            for each in self._others
        ]
        values = _values_of(self._variables)
        self._checkpoints.save(epoch + 1, self.state | {"variables": values, "callbacks": counts})


class _Scaled(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, schedule: Any, factor: int) -> None:
        self._schedule, self._factor = schedule, factor

    def __call__(self, step: Any) -> Any:
        return self._schedule(step) * self._factor

    def get_config(self) -> dict[str, Any]:
        return {"schedule": self._schedule, "factor": self._factor}


def _compile(objects: dict[str, Any], plan: Plan, feed: _Feed) -> None:
    model, optimizer = objects["model"], keras.optimizers.get(objects["optimizer"])
    if isinstance(
        rate := optimizer._learning_rate, keras.optimizers.schedules.LearningRateSchedule
    ):
        if plan.lr is not None:
            raise BadInput("lr cannot replace the optimizer's schedule; drop one of them")
        optimizer.learning_rate = _Scaled(rate, hvd.size())
    else:
        given = float(optimizer.learning_rate) if plan.lr is None else plan.lr
        optimizer.learning_rate = given * hvd.size()
    for loss in feed.losses:
        if getattr(loss, "reduction", "mean") not in ("mean", "sum_over_batch_size"):
            raise BadInput(f"a loss must be a mean over the batch, not {loss.reduction!r}")
    distributed = hvd.DistributedOptimizer(
        optimizer,
        compression=objects["gradient_compression"] or hvd.Compression.none,
        backward_passes_per_step=plan.backward_passes_per_step,
    )
    model.compile(
        distributed,
        objects["loss"],
        plan.loss_weights and feed.by_label(plan.loss_weights),
        objects["metrics"],
        # XLA cannot compile the exchange into a graph of TensorFlow.
        jit_compile=False if keras.backend.backend() == "tensorflow" else "auto",
    )
    if not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)


def train(objects: dict[str, Any], plan: Plan, rows: HostRows, state: Path) -> tuple[Any, ...]:
    """Returns the weights, the history and the size of each output."""
    model, feed = objects["model"], _Feed(objects, plan, rows)
    sizes = list(map(math.prod, feed.shapes))
    require_classes(plan.predictionCol, sizes)
    # Keras numbers its layers' names anew in each process, so they are left out.
    layers = [
        (name_of(each), name_of(getattr(each, "activation", "")))
        for each in model._flatten_layers()
    ]
    norms = [
        each
        for each in model._flatten_layers()
        if isinstance(each, keras.layers.BatchNormalization)
    ]
    for layer in norms:
        if type(layer) is keras.layers.BatchNormalization:
            layer.__class__ = SyncBatchNormalization
    _compile(objects, plan, feed)
    epochs = _Epochs(feed, plan, rows, Order(len(rows.train[0]), plan, bool(norms)))
    given = objects["callbacks"] or []
    described = {
        "the model": describe_model(layers, (each.shape for each in model.weights)),
        "the optimizer": name_of(inner_of(model.optimizer)),
        "the loss": list(map(name_of, feed.losses)),
    }
    rates = [float(model.optimizer.learning_rate)]
    checkpoints = Checkpoints(state, plan, rows.checksum, rates, described)
    saving = _Saving(checkpoints, given, model)
    own = [each for each in given if hvd.rank() == 0 or not isinstance(each, _WRITERS)]
    done = saving.state["epochs"]
    model.fit(
        epochs.batches,
        epochs=done if saving.state["has_stopped"] else plan.epochs,
        initial_epoch=done,
        shuffle=False,
        callbacks=[epochs, *own, saving],
        verbose=2 if plan.verbose and hvd.rank() == 0 else 0,
    )
    return model.get_weights(), saving.state["history"], sizes
