"""`ImageFeaturizer`, which turns images into a trained network's features."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.ml import Transformer
from pyspark.ml.param import TypeConverters
from pyspark.ml.param.shared import HasInputCol, HasOutputCol

from halay._model import Model
from halay.spark._columns import BadInput
from halay.spark._native_stages import NativePredictor, in_sparks_words
from halay.spark._params import param, to_path
from halay.spark._predicting import Output, Predicting, Predictor


def _to_handling(value: Any) -> str:
    if value not in ("error", "skip"):
        raise TypeError(f"It takes 'error' or 'skip', not {value!r}")
    return str(value)


class _Features(NativePredictor):
    layer: str | None = None
    skips = False

    def predict(self, columns: list[NDArray[Any]], gpu: int | None) -> list[NDArray[Any]]:
        return [self.model_on(gpu).features(self.packed(columns[0]), self.layer)]

    def __call__(self, columns: Sequence[pa.Array]) -> list[pa.Array]:
        try:
            return super().__call__(columns)
        except ValueError as error:
            # The predictor names a file that it cannot read by its index in the column.
            names_a_file = str(error).startswith(f"column {self.inputs[0]!r}[")
            if not (names_a_file or isinstance(error, BadInput)):
                raise
            if not self.skips:
                hint = "handleInvalid='skip' leaves such rows out"
                raise ValueError(f"{in_sparks_words(error)}; {hint}") from None
        # Halving finds the rows at fault in few passes.
        if (middle := len(columns[0]) // 2) == 0:
            return [pa.nulls(1, pa.list_(pa.float64()))]
        return [pa.concat_arrays([*self([columns[0][:middle]]), *self([columns[0][middle:]])])]


class ImageFeaturizer(Predicting, HasInputCol, HasOutputCol, Transformer):
    """Adds a vector of features for each row of an image column or a column of image files."""

    weights = param("A weights file, a run folder or a Hugging Face folder on the driver.", to_path)
    model = param("The model of weights that halay did not write, such as resnet18.", to_path)
    input_shape = param(
        "The height, width and channels for such weights.", TypeConverters.toListInt
    )
    crop_fraction = param("Take only this central part of each image.", TypeConverters.toFloat)
    layer = param("The layer to take. Default: the input of the head.", TypeConverters.toString)
    handleInvalid = param("'skip' drops rows without a readable image.", _to_handling, "error")

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        self._setDefault(inputCol="image", outputCol="features")
        #: The network, with the Params that it was read by. A loaded stage needs no other file.
        self._loaded: tuple[list[Any], Model] | None = None

    def _source(self) -> list[Any]:
        return [
            self._required("weights"),
            *map(self._value, ("model", "input_shape", "crop_fraction")),
        ]

    def _network(self) -> Model:
        path, model, shape, fraction = source = self._source()
        if not self._loaded or self._loaded[0] != source:
            self._loaded = (
                source,
                Model.load(path, model, input_shape=shape, crop_fraction=fraction),
            )
        return self._loaded[1]

    def _skips_rows(self) -> bool:
        return bool(self._value("handleInvalid") == "skip")

    def _predictor(self) -> Predictor:
        network, layer = self._network(), self._value("layer")
        # A pass over no images refuses a wrong layer now, and not in a task.
        probe = Model(network._weights)
        probe.configure("cpu")
        probe.features(np.empty(0), layer)
        features = _Features(network, [self.getInputCol()], [Output(self.getOutputCol(), "vector")])
        features.layer, features.skips = layer, self._skips_rows()
        return features

    def _payload(self) -> bytes:
        return self._network()._weights

    def _restore(self, payload: bytes) -> None:
        self._loaded = self._source(), Model(payload)
