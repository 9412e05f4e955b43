"""The bases of the estimators and models for PyTorch and Keras, with Horovod's parameter names."""

import dataclasses
import functools
import importlib
import os
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pyspark.ml import Estimator, Model
from pyspark.ml.param import TypeConverters
from pyspark.sql import DataFrame

from halay.spark._epochs import Layout, Plan, require_classes
from halay.spark._fitting import Fitting, Rows
from halay.spark._frames import column_of
from halay.spark._host_rows import HostRows
from halay.spark._params import Stage, at_least, param, to_names, to_plain
from halay.spark._predicting import Output, Predicting, Predictor

#: These parameters tune Horovod's way of storing and reading rows, and have no effect.
_WITHOUT_EFFECT = {
    *("compress_sparse_cols", "inmemory_cache_all", "partitions_per_process", "reader_pool_type"),
    *("shuffle_buffer_size", "train_reader_num_workers", "val_reader_num_workers"),
    *("categorical_cols", "continuous_cols", "transformation_edit_fields"),
    *("transformation_removed_fields", "train_async_data_loader_queue_size"),
    *("val_async_data_loader_queue_size", "mp_start_method"),
}
#: These parameters of Horovod's are refused, unless they are None.
_UNSUPPORTED = (
    "backend_env",
    "checkpoint_callback",
    "data_module",
    "loss_constructors",
    "train_minibatch_fn",
)


def _to_shapes(shapes: Any) -> list[list[int] | None]:
    return [None if shape is None else TypeConverters.toListInt(shape) for shape in shapes]


class _Framework(Stage):
    """`_MODULE` stores and applies the framework's models, and `_MODULE`_training trains them.

    Both are imported late, since a task must choose Keras's back end before that.
    """

    _MODULE: ClassVar[str]

    model = param("The framework's model. A fit leaves it unchanged.")
    feature_cols = param("The column for each of the model's inputs.", to_names)
    label_cols = param("The column for each of the model's outputs.", to_names)
    input_shapes = param("Each input's shape, with -1 for the batch.", _to_shapes)
    output_cols = param("The columns to add. Default: each label's, with __output.", to_names)
    predictionCol = param("A column for the index of the first output's largest value.", str)
    batch_size = param("The rows of each rank in a step.", at_least(1), 32)
    lr = param("A rate in place of the optimizer's own, for a grid.", TypeConverters.toFloat)
    epochs = param("The number of epochs, counted from the run's start.", at_least(1), 1)

    @property
    def _framework(self) -> Any:
        return importlib.import_module(self._MODULE)

    def _payload(self) -> bytes:
        objects = {name: self._value(name) for name in self._OBJECTS}
        return bytes(self._framework.dump(objects))

    def _restore(self, payload: bytes) -> None:
        objects = self._framework.load(payload)
        self._set(**{name: value for name, value in objects.items() if value is not None})

    def _row_shapes(self, name: str, columns: list[str], shapes: Any) -> list[list[int] | None]:
        if shapes is not None and len(shapes) != len(columns):
            raise ValueError(f"{name} has {len(shapes)} shapes for the columns {columns}")
        return [shape and list(shape[1:]) for shape in shapes or [None] * len(columns)]

    def _input_layout(self) -> Layout:
        names, framework = self._required("feature_cols"), self._framework
        shapes = self._value("input_shapes") or framework.input_shapes(
            self._required("model"), names
        )
        rows = self._row_shapes("input_shapes", names, shapes)
        return Layout(names, len(names), rows, framework.CHANNELS_FIRST)


def _train(module: str, payload: bytes, plan: Plan, rows: HostRows, state: Path) -> Any:
    objects = importlib.import_module(module).load(payload)
    return importlib.import_module(f"{module}_training").train(objects, plan, rows, state)


class FrameworkEstimator(_Framework, Fitting, Estimator[Any]):
    _OBJECTS: ClassVar[tuple[str, ...]] = (
        *("model", "optimizer", "loss", "metrics", "gradient_compression", "transformation_fn"),
    )
    _MODEL_CLASS: ClassVar[type["FrameworkModel"]]

    optimizer = param("The framework's optimizer. Its rate is multiplied by the number of ranks.")
    loss = param("The loss, or one for each label.")
    loss_weights = param("Each label's factor in the sum of losses.", TypeConverters.toListFloat)
    metrics = param("The metrics for the history.")
    label_shapes = param("Each label's shape. Default: that of its output, if it fits.", _to_shapes)
    sample_weight_col = param("A column with each row's factor in the loss.", str)
    val_batch_size = param("batch_size for the validation rows.", at_least(1))
    train_steps_per_epoch = param("Default: one pass over the rows.", at_least(1))
    validation_steps_per_epoch = param("Default: all validation rows.", at_least(1))
    backward_passes_per_step = param("The batches that one step sums.", at_least(1), 1)
    shuffle = param("False keeps the DataFrame's order.", TypeConverters.toBoolean, True)
    random_seed = param("The seed of the order and of dropout.", at_least(0), 0)
    gradient_compression = param("One of the front end's Compression values.")
    transformation_fn = param(
        "Changes each batch, as a pandas DataFrame, before the model sees it."
    )
    use_gpu = param("False hides the GPUs from the ranks.", TypeConverters.toBoolean, True)
    verbose = param("With 1 or more, rank 0 logs each epoch.", at_least(0), 1)

    def __init__(self, **params: Any) -> None:
        for name in _UNSUPPORTED:
            if params.pop(name, None) is not None:
                raise TypeError(f"halay does not support Horovod's parameter {name}")
        super().__init__(**{key: params[key] for key in params.keys() - _WITHOUT_EFFECT})

    def _fit(self, dataset: DataFrame) -> "FrameworkModel":
        for name in ("model", "optimizer", "loss"):
            self._required(name)
        inputs, labels = self._input_layout(), self._required("label_cols")
        weight = self._value("sample_weight_col")
        for name in ("loss_weights", "output_cols"):
            if len(self._value(name) or labels) != len(labels):
                raise ValueError(f"{name} needs one entry for each of the labels {labels}")
        shapes = self._row_shapes("label_shapes", labels, self._value("label_shapes"))
        names = inputs.names + labels + ([weight] if weight else [])
        layout = dataclasses.replace(inputs, names=names, shapes=[*inputs.shapes, *shapes, []])
        values = {field.name: self._value(field.name) for field in dataclasses.fields(Plan)[2:]}
        plan = Plan(layout, len(labels), **values)
        share = self._value("validation")
        rows = Rows(
            [(name, column_of(dataset, name)) for name in names],
            layout.stored,
            keeps_order=not plan.shuffle,
            validation_share=share if isinstance(share, float) else 0,
        )
        environment = self._framework.environment()
        if not self._value("use_gpu"):
            environment |= {"CUDA_VISIBLE_DEVICES": ""}
        fitted = self._copyValues(self._MODEL_CLASS())
        fitted._restore(fitted._payload())  # This gives it a copy of the model.
        training = functools.partial(_train, self._MODULE, self._payload(), plan)
        (weights, history, sizes), run_id = self._train(dataset, rows, training, environment)
        self._framework.set_weights(fitted._value("model"), weights)
        return fitted.setParams(history=history, output_sizes=sizes, run_id=run_id)


class _Outputs(Predictor):
    def __init__(self, stage: "FrameworkModel", outputs: list[Output]) -> None:
        self._layout = stage._input_layout()
        super().__init__(self._layout.names, outputs)
        self._module, self._payload = stage._MODULE, stage._payload()
        self._environment = stage._framework.environment()
        self._labels, self._batch_size = stage._required("label_cols"), stage._value("batch_size")
        self._model: Any = None

    def predict(self, columns: list[NDArray[Any]], gpu: int | None) -> list[NDArray[Any]]:
        for name, value in self._environment.items():
            os.environ.setdefault(name, value)
        framework = importlib.import_module(self._module)
        if self._model is None:
            self._model = framework.load(self._payload)["model"]
        batches = []
        for first in range(0, len(columns[0]), self._batch_size):
            own = (column[first : first + self._batch_size] for column in columns)
            arrays = [Layout.batched(self._layout.stored(*each)) for each in enumerate(own)]
            named = dict(zip(self.inputs, arrays, strict=True))
            batches.append(framework.predict(self._model, named, self._labels, gpu))
        outputs = [np.concatenate(each) for each in zip(*batches, strict=True)]
        flat = outputs[0].reshape(len(outputs[0]), -1)
        return [*outputs, flat.argmax(1)]


class FrameworkModel(_Framework, Predicting, Model):
    _OBJECTS: ClassVar[tuple[str, ...]] = ("model",)

    history = param("The losses and metrics of each epoch.", to_plain)
    run_id = param("The name of its run in the store.", str)
    output_sizes = param("The values in a row of each output.", TypeConverters.toListInt)

    def __init__(
        self, *, feature_columns: Any = None, label_columns: Any = None, **params: Any
    ) -> None:
        """Horovod's models spell two parameters in another way than its estimators."""
        super().__init__(**{"feature_cols": feature_columns, "label_cols": label_columns} | params)

    def _predictor(self) -> Predictor:
        labels = self._required("label_cols")
        names = self._value("output_cols") or [f"{label}__output" for label in labels]
        if len(names) != len(labels):
            raise ValueError(f"output_cols needs one entry for each of the labels {labels}")
        sizes = self._value("output_sizes") or [0] * len(labels)
        outputs = [
            Output(name, "number" if size == 1 else "vector")
            for name, size in zip(names, sizes, strict=True)
        ]
        require_classes(self._value("predictionCol"), sizes)
        return _Outputs(self, [*outputs, Output(self._value("predictionCol") or "", "number")])

    def _sql_outputs(self, outputs: list[Output]) -> int:
        return len(outputs) - 1


class TorchModel(FrameworkModel):
    """Adds the outputs of a PyTorch module."""

    _MODULE = "halay.spark._torch"


class TorchEstimator(FrameworkEstimator):
    """Trains a PyTorch module. `loss` and each metric take an output and its label."""

    _MODULE, _MODEL_CLASS = TorchModel._MODULE, TorchModel

    def __init__(self, *, callbacks: Any = None, **params: Any) -> None:
        if callbacks:
            raise TypeError("TorchEstimator has no callbacks; write the loop for halay.spark.run")
        super().__init__(**params)


class _Keras(Stage):
    custom_objects = param("The classes and functions that loading the model needs, by name.")


class KerasModel(_Keras, FrameworkModel):
    """Adds the outputs of a Keras model."""

    _MODULE = "halay.spark._keras"
    _OBJECTS = (*FrameworkModel._OBJECTS, "custom_objects")


class KerasEstimator(_Keras, FrameworkEstimator):
    """Trains a Keras model with its `fit`, on the back end that the driver uses."""

    _MODULE, _MODEL_CLASS = KerasModel._MODULE, KerasModel
    _OBJECTS = (*FrameworkEstimator._OBJECTS, "custom_objects", "callbacks")

    callbacks = param("Keras's callbacks. Those of Keras that write files run on rank 0 alone.")
