"""Batch norm with statistics over the samples of all ranks."""

import functools
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.lazy import LazyModuleMixin
from torch.overrides import TorchFunctionMode

from halay._operations import ReduceOp
from halay._process_set import ProcessSet, global_process_set, membership_in
from halay._reductions import allreduce_
from halay._torch_adapter import eager


def _other_dims(tensor: Tensor) -> list[int]:
    return [0, *range(2, tensor.dim())]


def _by_channel(values: Tensor, like: Tensor) -> Tensor:
    return values.to(like.dtype).view([1, -1] + [1] * (like.dim() - 2))


def _moments(values: Tensor, process_set: ProcessSet) -> tuple[Tensor, Tensor, Tensor]:
    """Returns each channel's count, mean and variance over all ranks.

    The sums of squares are in float64, which protects the variance from cancellation.
    """
    count = values.numel() // values.shape[1]
    sums = values.new_zeros((3, values.shape[1]), dtype=torch.float64)
    if count > 0:
        variance, mean = torch.var_mean(values.detach(), _other_dims(values), unbiased=False)
        sums[0], sums[1], sums[2] = 1, mean, variance + mean.double() ** 2
    total, first, second = allreduce_(sums * count, op=ReduceOp.Sum, process_set=process_set)
    return total, first / total, (second / total - (first / total) ** 2).clamp_min(0)


class _Standardize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Tensor:
        values, count, mean, std, ctx.process_set = args
        standard: Tensor = (values - _by_channel(mean, values)).div_(_by_channel(std, values))
        ctx.save_for_backward(standard, count, std)
        return standard

    @staticmethod
    @once_differentiable  # type: ignore[untyped-decorator, unused-ignore]
    def backward(ctx: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
        [grad_output] = gradients
        standard, count, std = ctx.saved_tensors
        dims = _other_dims(grad_output)
        sums = torch.stack([grad_output.sum(dims), (grad_output * standard).sum(dims)])
        shift, slope = allreduce_(sums, op=ReduceOp.Sum, process_set=ctx.process_set) / count
        grad_input = (
            grad_output
            - _by_channel(shift, grad_output)
            - standard * _by_channel(slope, grad_output)
        )
        return grad_input.div_(_by_channel(std, grad_output)), None, None, None, None


def _batch_norm(
    process_set: ProcessSet,
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Computes `torch.nn.functional.batch_norm` in training mode, over all ranks' samples."""
    values = input.to(torch.promote_types(input.dtype, torch.float32))
    count, mean, variance = _moments(values, process_set)
    unbiased = variance * count / torch.clamp_min(count, 2).sub(1)
    for running, new in (running_mean, mean), (running_var, unbiased):
        if running is not None:
            running.mul_(1 - momentum).add_(new.to(running.dtype), alpha=momentum)
    function: Any = _Standardize
    result = function.apply(values, count, mean, variance.add(eps).sqrt(), process_set)
    if weight is not None:
        result = result * _by_channel(weight, values)
    if bias is not None:
        result = result + _by_channel(bias, values)
    # Backward needs the standardized values, so a later layer must not change them in place.
    output: Tensor = result.to(input.dtype, copy=weight is None and bias is None)
    return output


class _Synchronizing(TorchFunctionMode):
    """Intercepts only `batch_norm`, so that the rest of a layer's own `forward` still runs."""

    def __init__(self, process_set: ProcessSet) -> None:
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self._process_set = process_set

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is nn.functional.batch_norm and kwargs["training"]:
            return _batch_norm(self._process_set, *args, **kwargs)
        return func(*args, **kwargs or {})


class SyncBatchNorm(_BatchNorm):
    """BatchNorm1d, 2d or 3d over the batches of all ranks, which may differ in size."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_set: ProcessSet | None = None,
    ) -> None:
        settings: Any = eps, momentum, affine, track_running_stats
        super().__init__(num_features, *settings)
        self.process_set = process_set

    @classmethod
    def convert_sync_batchnorm(
        cls, module: nn.Module, process_set: ProcessSet | None = None
    ) -> nn.Module:
        """Makes each batch norm within `module` synchronized, in place, and returns `module`.

        A layer keeps its tensors, its hooks, and what its own class adds, such as an activation.
        """
        layers = [(name, m) for name, m in module.named_modules() if isinstance(m, _BatchNorm)]
        for name, layer in layers:
            if isinstance(layer, LazyModuleMixin):
                raise ValueError(f"{name or 'the layer'} is lazy; run the model once, then convert")
        for _, layer in layers:
            own_class: type = type(layer)
            if own_class in (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm):
                layer.__class__ = cls
            elif not isinstance(layer, SyncBatchNorm):
                layer.__class__ = _synchronized(own_class)
            vars(layer)["process_set"] = process_set
        return module

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() < 2 or input.shape[1] != self.num_features:
            raise ValueError(f"expected N x {self.num_features} x ..., not {list(input.shape)}")

    def forward(self, *arguments: Any, **options: Any) -> Any:
        process_set = self.process_set or global_process_set
        if not self.training or membership_in(process_set).size == 1:
            return super().forward(*arguments, **options)
        return self._synchronized_forward(process_set, *arguments, **options)

    @eager
    def _synchronized_forward(
        self, process_set: ProcessSet, *arguments: Any, **options: Any
    ) -> Any:
        with _Synchronizing(process_set):
            return super().forward(*arguments, **options)


@functools.cache
def _synchronized(own_class: type) -> type:
    """Returns a subclass of `own_class` whose `forward` is wrapped by that of SyncBatchNorm."""

    def reduce(self: nn.Module, protocol: int) -> tuple[Any, ...]:
        return _blank, (own_class,), vars(self)

    members = {"__reduce_ex__": reduce, "__module__": __name__}
    return type(f"Sync{own_class.__name__}", (SyncBatchNorm, own_class), members)


def _blank(own_class: type) -> object:
    """Creates a converted layer for unpickling. Saved files refer to this function by name."""
    return object.__new__(_synchronized(own_class))
