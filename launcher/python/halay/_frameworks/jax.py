"""Runs halay's operations from JAX. Under `jit`, a callback passes the values through the host."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback

from halay._framework import F, Spec, Start


def unconverted(function: F) -> F:
    return function


def is_tracing() -> bool:
    """JAX gives every variable a gradient, so the ranks never have to compare theirs."""
    return True


def spec_of(tensor: Any) -> Spec:
    return tensor.dtype.name, list(tensor.shape)


def get_random_state() -> None:
    return None


def set_random_state(state: None) -> None:
    pass


def sum(tensor: Any) -> Any:
    return jnp.sum(tensor)


def to_dense(gradient: Any) -> Any:
    return gradient.todense() if hasattr(gradient, "todense") else jnp.asarray(gradient)


def zeros_like(variable: Any) -> Any:
    return jnp.zeros(variable.shape, variable.dtype)


def is_sparse(gradient: Any) -> bool:
    return False


def call(
    start: Start, tensors: Sequence[Any], specs: Sequence[Spec], name: Any = None
) -> list[Any]:
    def run(*values: Any) -> list[Any]:
        return list(start(list(map(np.asarray, values)), name).result())

    # Under `jit`, the tensors may be constants, but the result of any new operation is traced.
    if not any(isinstance(each, jax.core.Tracer) for each in (*tensors, jnp.add(0, 0))):
        jax.effects_barrier()  # Callbacks of earlier calls may still be running.
        return list(map(jnp.asarray, run(*tensors)))
    if any(shape is None or None in shape for _, shape in specs):
        raise ValueError("JAX cannot trace a result whose size depends on the other ranks")
    results = [jax.ShapeDtypeStruct(shape, dtype) for dtype, shape in specs]
    return list(io_callback(run, results, *tensors, ordered=True))


def with_gradient(
    start: Start,
    tensors: Sequence[Any],
    specs: Sequence[Spec],
    name: Any,
    backward: Callable[[list[Any], list[Any], Any], list[Any]],
) -> list[Any]:
    results = call(start, list(map(jax.lax.stop_gradient, tensors)), specs, name)

    @jax.custom_vjp
    def attach(_: list[Any], results: list[Any]) -> list[Any]:
        return results

    attach.defvjp(
        lambda _, results: (results, results),
        lambda results, gradients: (backward(gradients, results, None), None),
    )
    return list(attach(list(tensors), results))
