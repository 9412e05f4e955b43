"""Runs halay's operations on the tensors of Keras's PyTorch back end, which stay on their GPU."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from halay import _torch_adapter
from halay._framework import Spec, Start

unconverted = _torch_adapter.eager


def is_tracing() -> bool:
    return False


def spec_of(tensor: torch.Tensor) -> Spec:
    return _torch_adapter.dtype_name(tensor), list(tensor.shape)


def get_random_state() -> tuple[torch.Tensor, torch.Tensor | None]:
    on_gpu = torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None
    return torch.get_rng_state(), on_gpu


def set_random_state(state: Sequence[Any]) -> None:
    torch.set_rng_state(state[0])
    if state[1] is not None and torch.cuda.is_available():
        torch.cuda.set_rng_state(state[1])


def sum(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.sum()


def to_dense(gradient: torch.Tensor) -> torch.Tensor:
    return gradient.to_dense() if gradient.is_sparse else gradient


def zeros_like(variable: Any) -> torch.Tensor:
    return torch.zeros_like(getattr(variable, "value", variable))


def is_sparse(gradient: Any) -> bool:
    return False


def call(
    start: Start, tensors: Sequence[Any], specs: Sequence[Spec], name: Any = None
) -> list[Any]:
    return list(map(torch.as_tensor, start(list(tensors), name).result()))


def with_gradient(
    start: Start,
    tensors: Sequence[Any],
    specs: Sequence[Spec],
    name: Any,
    backward: Callable[[list[Any], list[Any], Any], list[Any]],
) -> list[Any]:
    results: list[Any] = []

    def forward(given: Sequence[Any]) -> list[Any]:
        outputs = call(start, given, specs, name)
        results.extend(output.detach() for output in outputs)
        return outputs

    return _torch_adapter.with_gradient(
        forward, lambda gradients: backward(list(gradients), results, None), tensors
    )
