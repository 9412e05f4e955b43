"""Keeps `torch.compile` from tracing halay's functions, which must run eagerly."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch

from halay import _reductions
from halay._operations import ReduceOp
from halay._torch_adapter import eager

_COLLECTIVES = ("allreduce", "allgather", "alltoall", "broadcast", "reducescatter")
_WAITS = ("barrier", "join", "poll", "synchronize")


def keep_collectives_eager(namespace: dict[str, Any]) -> None:
    """Makes each collective in `namespace` a graph break, except for a simple `allreduce`."""
    for name, value in list(namespace.items()):
        if inspect.isfunction(value) and (name in _WAITS or any(c in name for c in _COLLECTIVES)):
            namespace[name] = value if name == "allreduce_hook" else eager(value)
    if hasattr(torch.library, "custom_op"):  # PyTorch 2.4 added it.
        namespace["allreduce"] = _as_operator(namespace["allreduce"])


def _as_operator(allreduce: Callable[..., Any]) -> Callable[..., Any]:
    """Lets an `allreduce` with only `op` and `name` stay in a graph, as `fullgraph=True` needs."""
    api: Any = torch

    def run(tensor: torch.Tensor, op: int, name: str | None) -> torch.Tensor:
        return _reductions.allreduce(tensor.detach(), name=name, op=op)

    def keep_op(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.op = inputs[1]

    schema = "(Tensor tensor, int op, str? name) -> Tensor"
    operator = api.library.custom_op("halay::allreduce", run, mutates_args=(), schema=schema)
    operator.register_fake(lambda tensor, op, name: tensor.new_empty(tensor.shape))
    operator.register_autograd(
        lambda ctx, gradient: (operator(gradient, ctx.op, None), None, None), setup_context=keep_op
    )

    @functools.wraps(_reductions.allreduce)
    def dispatch(tensor: Any, *arguments: Any, **options: Any) -> Any:
        is_plain = not arguments and all(key in ("name", "op") for key in options)
        if is_plain and api.compiler.is_compiling() and isinstance(tensor, torch.Tensor):
            return operator(tensor, int(options.get("op") or ReduceOp.Average), options.get("name"))
        return allreduce(tensor, *arguments, **options)

    return dispatch
