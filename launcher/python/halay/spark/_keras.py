"""Stores and applies a Keras model for `KerasEstimator` and `KerasModel`."""

import pickle
from typing import Any

import cloudpickle
import keras
from numpy.typing import NDArray

from halay.spark._columns import BadInput
from halay.spark._epochs import require_output_for_each

CHANNELS_FIRST = keras.config.image_data_format() == "channels_first"


def environment() -> dict[str, str]:
    return {"KERAS_BACKEND": keras.backend.backend()}


def structure_of(model: Any, name: str) -> Any:
    """Returns the model's symbolic `inputs` or `outputs`. A subclassed model has neither."""
    functional = getattr(model, "_functional", None) or model
    return getattr(functional, f"_{name}_struct", None)


def in_order(structure: Any, names: list[str]) -> list[Any]:
    """A dict's entries are matched to the columns by name, and any others by position."""
    if not isinstance(structure, dict):
        return list(keras.tree.flatten(structure))
    if structure.keys() != set(names):
        raise BadInput(f"the model has the keys {list(structure)}, but the columns are {names}")
    return [structure[name] for name in names]


def arranged(structure: Any, names: list[str], values: list[Any]) -> Any:
    if isinstance(structure, dict):
        return dict(zip(names, values, strict=True))
    return values[0] if len(values) == 1 else tuple(values)


def input_shapes(model: Any, names: list[str]) -> list[list[int] | None] | None:
    if not model.built:
        raise ValueError("the Keras model has no weights yet; give it an Input, or call it once")
    if (structure := structure_of(model, "inputs")) is None:
        return None
    shapes = [each.shape[1:] for each in in_order(structure, names)]
    if len(shapes) != len(names):
        raise ValueError(f"the model has {len(shapes)} inputs, but feature_cols names {len(names)}")
    return [None if None in shape else [-1, *shape] for shape in shapes]


def dump(objects: dict[str, Any]) -> bytes:
    """Keras's objects are pickled by their configs, so their classes must be loaded first."""
    known = keras.saving.get_custom_objects() | (objects["custom_objects"] or {})
    return pickle.dumps((cloudpickle.dumps(known), cloudpickle.dumps(objects)))


def load(content: bytes) -> Any:
    known, objects = pickle.loads(content)
    with keras.saving.custom_object_scope(pickle.loads(known)):
        return pickle.loads(objects)


def set_weights(model: Any, weights: list[NDArray[Any]]) -> None:
    model.set_weights(weights)


def predict(
    model: Any, inputs: dict[str, NDArray[Any]], labels: list[str], gpu: int | None
) -> list[NDArray[Any]]:
    given = arranged(structure_of(model, "inputs"), list(inputs), list(inputs.values()))
    with keras.device("cpu:0" if gpu is None else f"gpu:{gpu}"):
        outputs = in_order(model.predict_on_batch(given), labels)
    require_output_for_each(len(labels), len(outputs))
    return outputs
