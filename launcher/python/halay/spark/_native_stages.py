"""`HalayEstimator` and its model, which use halay's own trainer and predictor."""

import dataclasses
import functools
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyspark import Broadcast
from pyspark.ml import Estimator
from pyspark.ml import Model as SparkModel
from pyspark.ml.param import TypeConverters
from pyspark.ml.param.shared import (
    HasFeaturesCol,
    HasLabelCol,
    HasPredictionCol,
    HasProbabilityCol,
    HasRawPredictionCol,
)
from pyspark.sql import DataFrame

from halay import _trainer
from halay._model import Model
from halay._samples import Packed, pack, pack_targets
from halay._train_settings import spelled_out
from halay._training import COMMAND_ONLY, train
from halay.spark._columns import refusal
from halay.spark._fitting import Fitting, Rows
from halay.spark._frames import column_of
from halay.spark._host_rows import HostRows, Split
from halay.spark._launches import active_context
from halay.spark._params import Stage, param, to_path, to_plain
from halay.spark._predicting import Output, Predicting, Predictor

#: These settings describe files of tables or texts, or have a Param of another meaning.
_NO_PARAMS = {
    *COMMAND_ONLY,
    *("model", "out", "validation", "timeline", "label", "id", "drop_columns", "no_header"),
    *("decimal_mark", "encoding", "window", "tokenizer", "min_count", "sample_every"),
}
#: Each Param's setting. Spark's stages have a method `set`, so that setting is called `values`.
_SETTINGS = {
    "values" if name == "set" else name: (name, doc)
    for name, doc in ((flag.replace("-", "_"), doc) for flag, doc in _trainer.settings())
    if name not in _NO_PARAMS
}
_FLAGS = {
    "data": "the DataFrame",
    "out": "run_id",
    "set": "values",
    "validation-data": "validation",
}
#: Whole labels below this are places in a probability vector, as Spark's evaluators expect.
_MOST_PLACES = 1000


class _Shared(Stage, HasFeaturesCol, HasPredictionCol, HasProbabilityCol, HasRawPredictionCol):
    """A model keeps its estimator's settings, so that one can see which of a grid has won."""

    input_shape = param("The shape that a row of numbers is given.", TypeConverters.toListInt)


for _key, (_, _doc) in _SETTINGS.items():
    setattr(_Shared, _key, param(_doc, to_plain))


def in_sparks_words(error: ValueError) -> ValueError:
    """Names Params in place of flags, and drops row numbers, which are not the DataFrame's."""
    message = re.sub(r"(?<=')\[\d+\]| at index \d+", "", str(error))
    return ValueError(
        re.sub(
            r"(?<!\S)--([a-z-]+)",
            lambda flag: _FLAGS.get(flag[1], flag[1].replace("-", "_")),
            message,
        )
    )


def _shaped(name: str, shape: list[int] | None, values: NDArray[Any]) -> NDArray[Any]:
    if not shape or values.dtype == object:
        return values
    if values[0].size != np.prod(shape):
        raise refusal(name, f"has rows of {values[0].size} values, but input_shape is {shape}")
    return values.reshape(len(values), *shape)


def _convert(name: str, shape: list[int] | None, place: int, values: NDArray[Any]) -> NDArray[Any]:
    return _shaped(name, shape, values) if place == 0 else values


def _files_at(path: Path) -> dict[str, bytes]:
    """Returns a file, or what a Hugging Face folder or a run folder needs of its own, by path."""
    if path.is_file():
        return {path.name: path.read_bytes()}
    if not path.is_dir():
        raise ValueError(f"{path}: no such file or folder on the driver")
    wanted = [*path.glob("*.json"), *path.glob("*.safetensors")]
    return {f"{path.name}/{file.name}": file.read_bytes() for file in wanted}


@dataclasses.dataclass(frozen=True)
class _Training:
    names: list[str]
    settings: dict[str, Any]
    #: The driver's files that a setting names, by that setting.
    files: Broadcast[dict[str, dict[str, bytes]]]

    def __call__(self, rows: HostRows, state: Path) -> Model:
        settings = dict(self.settings)
        for setting, files in self.files.value.items():
            folder = state.parent / setting
            for name, content in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
            settings[setting] = folder / Path(settings[setting]).name
        if rows.validation:
            settings["validation"] = self._packed(rows.validation)
        x, y = self._packed(rows.train)
        return train(settings.pop("model"), x, y, out=state, **settings)  # type: ignore[arg-type]

    def _packed(self, split: Split) -> tuple[Packed, Packed]:
        features, label = (f"column {name!r}" for name in self.names)
        return pack(features, split[0]), pack_targets(label, split[1])


class HalayEstimator(_Shared, Fitting, HasLabelCol, Estimator["HalayModel"]):
    """Trains a built-in model, a model file or a Hugging Face folder with halay's own trainer.

    Each setting of `halay train` that applies is a Param, with underscores for dashes.
    """

    model = param("A built-in model's name, or the path of a model on the driver.", to_path)
    _BAD_INPUT = ValueError

    def _fit(self, dataset: DataFrame) -> "HalayModel":
        names = [self.getFeaturesCol(), self.getLabelCol()]
        features, label = column_of(dataset, names[0]), column_of(dataset, names[1], is_label=True)
        settings = {name: self._value(key) for key, (name, _) in _SETTINGS.items()}
        settings["model"] = self._required("model")
        share = self._value("validation")
        # The command holds out a tenth by default, but a stage trains on all that it is given.
        settings["validation"] = None if isinstance(share, str) else share or 0
        attribute = dataset.select(label).schema[0].metadata.get("ml_attr", {})
        if attribute.get("type") == "nominal":
            settings["target"] = settings["target"] or "classes"
        _trainer.check_settings(spelled_out(settings))
        paths = ["model"] if _is_path(settings["model"]) else []
        paths += ["init"] if settings["init"] else []
        settings |= {name: str(Path(settings[name]).absolute()) for name in paths}
        files = active_context().broadcast(
            {name: _files_at(Path(settings[name])) for name in paths}
        )
        rows = Rows(
            [(names[0], features), (names[1], label)],
            functools.partial(_convert, names[0], self._value("input_shape")),
            keeps_order=bool(settings["no_shuffle"]),
        )
        try:
            trained, run_id = self._train(dataset, rows, _Training(names, settings, files))
        except ValueError as error:
            raise in_sparks_words(error) from None
        finally:
            files.destroy()
        # With the same uid, the model also takes a map of the estimator's Params.
        return self._copyValues(HalayModel(trained)._resetUid(self.uid)).setParams(run_id=run_id)


def _is_path(model: str) -> bool:
    return not _trainer.is_built_in(model) and (Path(model).exists() or "." in model)


class NativePredictor(Predictor):
    def __init__(self, model: Model, inputs: list[str], outputs: list[Output]) -> None:
        super().__init__(inputs, outputs)
        self._model = model

    def model_on(self, gpu: int | None) -> Model:
        self._model.configure("cpu" if gpu is None else "cuda", gpu=gpu or 0)
        return self._model

    def packed(self, values: NDArray[Any]) -> Any:
        return pack(f"column {self.inputs[0]!r}", values)


class _Predictions(NativePredictor):
    shape: list[int] | None = None

    def predict(self, columns: list[NDArray[Any]], gpu: int | None) -> list[NDArray[Any]]:
        model = self.model_on(gpu)
        try:
            outputs = model.outputs(self.packed(_shaped(self.inputs[0], self.shape, columns[0])))
        except ValueError as error:
            raise in_sparks_words(error) from None
        if not model._is_classifier:
            return [model._predictions(outputs)]
        probabilities = self._by_label(model._probabilities(outputs), 0)
        logits = self._by_label(model._logits(outputs), -np.inf)
        return [model._predictions(outputs), probabilities, logits]

    def _by_label(self, scores: NDArray[Any], missing: float) -> NDArray[Any]:
        """Keeps each label's place even if the training rows lacked a label, as a fold may."""
        labels = self._model.classes
        if labels is None or labels.dtype.kind != "i":
            return scores
        if not 0 <= labels.min() <= labels.max() < _MOST_PLACES:
            return scores
        placed = np.full((*scores.shape[:-1], labels.max() + 1), missing, scores.dtype)
        placed[..., labels] = scores
        return placed


class HalayModel(_Shared, Predicting, SparkModel):
    """Adds the predictions of a `halay.Model`, and a classifier's probabilities and logits."""

    history = param("Each epoch's loss and validation scores.", to_plain)
    run_id = param("The name of its run in the store.", str)

    def __init__(self, model: Model | None = None, **params: Any) -> None:
        super().__init__(**({"history": model.history} if model else {}) | params)
        self._model = model

    def getModel(self) -> Model:
        if self._model is None:
            raise ValueError("this HalayModel was given no halay.Model")
        return self._model

    def _predictor(self) -> Predictor:
        model = self.getModel()
        is_text = model.classes is not None and model.classes.dtype.kind == "U"
        column = self.getPredictionCol()
        outputs = [
            Output(column, "text" if is_text else "vector" if model.target_shape else "number")
        ]
        if model._is_classifier:
            outputs += [Output(self.getProbabilityCol(), "vector")]
            outputs += [Output(self.getRawPredictionCol(), "vector")]
        predictor = _Predictions(model, [self.getFeaturesCol()], outputs)
        predictor.shape = self._value("input_shape")
        return predictor

    def _payload(self) -> bytes:
        return self.getModel()._weights

    def _restore(self, payload: bytes) -> None:
        self._model = Model(payload, self._value("history") or ())
