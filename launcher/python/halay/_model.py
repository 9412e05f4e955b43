"""`halay.Model`, which predicts with trained weights."""

import json
import os
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from halay import _trainer
from halay._samples import Samples, pack
from halay._train_settings import spelled_out


class Model:
    """A trained network, which prepares new samples as its training data was prepared.

    Get one from `halay.train` or `Model.load`. It can be pickled, and no call is collective.
    """

    def __init__(self, weights: bytes, history: Sequence[dict[str, Any]] = ()) -> None:
        #: Each epoch's number, mean `loss` and `validation` scores, if `train` made the model.
        self.history = list(history)
        self._weights = weights
        self._schema = json.loads(_trainer.schema_of(weights))
        self._job: tuple[dict[str, str], int] = {}, 0
        self._predictors: dict[str | None, _trainer.Predictor] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._weights, self.history)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        model: str | os.PathLike[str] | None = None,
        *,
        input_shape: Sequence[int] | None = None,
        crop_fraction: float | None = None,
    ) -> "Model":
        """Reads a weights file, a run folder or a Hugging Face folder.

        An image model's weights from elsewhere need `model`. They take colour images of the model's
        usual size, unless `input_shape` gives a height, a width and a count of channels.
        """
        paths = os.fsencode(path), os.fsencode(model or "")
        settings = spelled_out({"crop_fraction": crop_fraction})
        return cls(_trainer.read_weights(*paths, list(input_shape or ()), settings))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a safetensors file, which halay's commands take as `--weights`."""
        _trainer.write_weights(os.fsencode(path), self._weights)

    def configure(
        self,
        device: Literal["auto", "cpu", "cuda"] = "auto",
        *,
        gpu: int = 0,
        threads: int | None = None,
        precision: Literal["fp32", "tf32", "bf16"] = "fp32",
    ) -> None:
        """Chooses how this process predicts. `gpu` counts among the visible ones."""
        settings = spelled_out({"device": device, "threads": threads, "precision": precision})
        _trainer.check_settings(settings)
        if gpu < 0:
            raise ValueError(f"gpu counts from 0, and cannot be {gpu}")
        if self._job != (settings, gpu):
            self._job, self._predictors = (settings, gpu), {}

    @property
    def input_shape(self) -> tuple[int, ...]:
        return tuple(self._schema["sample"])

    @property
    def target_shape(self) -> tuple[int, ...]:
        """The shape of one sample's prediction."""
        return tuple(self._schema["target_shape"])

    @property
    def classes(self) -> NDArray[Any] | None:
        """The label of each class, in the order of the probabilities. Other models have None."""
        names = np.array(self._schema["class_names"], str)
        if names.size == 0:
            return np.arange(self._schema["classes"]) if self._schema["classes"] else None
        if not self._schema["text_labels"]:
            for number in (np.int64, np.float64):
                try:
                    return names.astype(number)
                except (ValueError, OverflowError):
                    continue
        return names

    def predict(self, x: Samples) -> NDArray[Any]:
        """Returns each sample's likeliest label, or its numbers in the targets' own units."""
        return self._predictions(self.outputs(x))

    def probabilities(self, x: Samples) -> NDArray[np.float32]:
        """Returns a probability for each class, or for each yes-or-no target."""
        if not self._is_classifier:
            raise ValueError("this model predicts numbers, which have no probabilities")
        return self._probabilities(self.outputs(x))

    def outputs(self, x: Samples) -> NDArray[np.float32]:
        """Returns what the last layer gives, which for a classifier are logits."""
        return self._run(x, None)

    def features(self, x: Samples, layer: str | None = None) -> NDArray[np.float32]:
        """Returns the output of `layer`, or else the input of the last layer that has weights."""
        return self._run(x, layer or "")

    @property
    def _is_classifier(self) -> bool:
        return bool(self._schema["classes"] or self._schema["binary"])

    def _predictor(self, layer: str | None) -> _trainer.Predictor:
        if layer not in self._predictors:
            self._predictors[layer] = _trainer.Predictor(self._weights, *self._job, layer)
        return self._predictors[layer]

    def _run(self, x: Samples, layer: str | None) -> NDArray[np.float32]:
        samples, predictor = pack("x", x), self._predictor(layer)
        flat = predictor.outputs(samples) if samples.shape[0] else np.empty(0, np.float32)
        if not np.isfinite(flat).all():
            raise ValueError(f"the model's output for {samples.name} is not finite")
        return flat.reshape(samples.shape[0], *predictor.output_shape)

    def _logits(self, outputs: NDArray[np.float32]) -> NDArray[np.float32]:
        """Gives a single yes-or-no label a logit for each of its two classes."""
        if not self._schema["binary"]:
            return outputs
        logits = outputs.reshape(len(outputs), *self.target_shape)
        return logits if self.target_shape else np.stack([np.zeros_like(logits), logits], -1)

    def _probabilities(self, outputs: NDArray[np.float32]) -> NDArray[np.float32]:
        logits = self._logits(outputs).astype(np.float64)
        if self.classes is None:
            total = np.logaddexp(0, logits)
        else:
            total = np.logaddexp.reduce(logits, axis=-1, keepdims=True)
        probabilities: NDArray[np.float32] = np.exp(logits - total).astype(np.float32)
        return probabilities

    def _predictions(self, outputs: NDArray[np.float32]) -> NDArray[Any]:
        predictions: NDArray[Any]
        if (classes := self.classes) is not None:
            predictions = classes[self._logits(outputs).argmax(-1)]
        elif self._schema["binary"]:
            predictions = (outputs > 0).astype(np.int64)
        else:
            scales = self._schema["target_scales"] or [self._schema["target"]]
            deviations, means = ([each[key] for each in scales] for key in ("deviation", "mean"))
            predictions = outputs * np.array(deviations) + means
        return predictions.reshape(len(outputs), *self.target_shape)
