"""Stores and applies a PyTorch module for `TorchEstimator` and `TorchModel`."""

import io
from collections.abc import Iterable
from typing import Any

import cloudpickle
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from halay.spark._columns import BadInput
from halay.spark._epochs import require_output_for_each

CHANNELS_FIRST = True


def environment() -> dict[str, str]:
    return {}


def input_shapes(model: nn.Module, names: list[str]) -> None:
    """A module does not say what it takes."""


def dump(objects: dict[str, Any]) -> bytes:
    """One pickle keeps the optimizer's parameters those of the model."""
    file = io.BytesIO()
    torch.save(objects, file, pickle_module=cloudpickle)
    return file.getvalue()


def load(content: bytes) -> Any:
    return torch.load(io.BytesIO(content), map_location="cpu", weights_only=False)


def set_weights(model: nn.Module, weights: bytes) -> None:
    model.eval().load_state_dict(load(weights))


def forward(model: nn.Module, arrays: Iterable[NDArray[Any]], device: str) -> list[Tensor]:
    floats = (each.dtype for each in model.parameters() if each.is_floating_point())
    own_type = next(floats, torch.float32)
    tensors = (torch.from_numpy(array).to(device) for array in arrays)
    outputs = model(*(each.to(own_type) if each.is_floating_point() else each for each in tensors))
    listed = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
    if not all(isinstance(each, Tensor) for each in listed):
        raise BadInput(f"the model must return a tensor or a tuple of them, not {type(outputs)}")
    return listed


def rows_first(outputs: list[Tensor], rows: int, labels: int) -> list[Tensor]:
    """A model that ends in `squeeze()` drops the batch's axis for a single row."""
    require_output_for_each(labels, len(outputs))
    return [each[None] if rows == 1 and each.shape[:1] != (1,) else each for each in outputs]


def predict(
    model: nn.Module, inputs: dict[str, NDArray[Any]], labels: list[str], gpu: int | None
) -> list[NDArray[Any]]:
    device, rows = "cpu" if gpu is None else f"cuda:{gpu}", len(next(iter(inputs.values())))
    with torch.no_grad():
        outputs = forward(model.to(device).eval(), inputs.values(), device)
    return [each.double().cpu().numpy() for each in rows_first(outputs, rows, len(labels))]
