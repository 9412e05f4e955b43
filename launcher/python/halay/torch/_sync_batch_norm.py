"""Batch norm by the statistics of all ranks' samples."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.modules.batchnorm import _BatchNorm

from halay._operations import ReduceOp
from halay._process_set import ProcessSet, global_process_set, membership_in
from halay._reductions import allreduce_


def _other_dims(tensor: Tensor) -> list[int]:
    return [0, *range(2, tensor.dim())]


def _by_channel(values: Tensor, like: Tensor) -> Tensor:
    return values.to(like.dtype).view([1, -1] + [1] * (like.dim() - 2))


def _moments(values: Tensor, process_set: ProcessSet) -> tuple[Tensor, Tensor, Tensor]:
    """Count, mean and variance. Sums of squares are safe from cancellation in float64."""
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
        values, count, mean, spread, ctx.process_set = args
        standard: Tensor = (values - _by_channel(mean, values)).div_(_by_channel(spread, values))
        ctx.save_for_backward(standard, count, spread)
        return standard

    @staticmethod
    @once_differentiable  # type: ignore[untyped-decorator, unused-ignore]
    def backward(ctx: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
        [above] = gradients
        standard, count, spread = ctx.saved_tensors
        dims = _other_dims(above)
        sums = torch.stack([above.sum(dims), (above * standard).sum(dims)])
        shift, slope = allreduce_(sums, op=ReduceOp.Sum, process_set=ctx.process_set) / count
        below = above - _by_channel(shift, above) - standard * _by_channel(slope, above)
        return below.div_(_by_channel(spread, above)), None, None, None, None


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
        # None for all ranks, which lets the module be pickled.
        self.process_set = None if process_set is global_process_set else process_set

    @classmethod
    def convert_sync_batchnorm(
        cls, module: nn.Module, process_set: ProcessSet | None = None
    ) -> nn.Module:
        """Replaces each batch norm within `module` by one that shares its tensors."""
        if isinstance(module, _BatchNorm):
            settings = module.eps, module.momentum, module.affine, module.track_running_stats
            synced = cls(module.num_features, *settings, process_set)
            for name in "weight", "bias", "running_mean", "running_var", "num_batches_tracked":
                setattr(synced, name, getattr(module, name))
            return synced.train(module.training)
        for name, child in module.named_children():
            module.add_module(name, cls.convert_sync_batchnorm(child, process_set))
        return module

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() < 2 or input.shape[1] != self.num_features:
            raise ValueError(f"expected N x {self.num_features} x ..., not {list(input.shape)}")

    def forward(self, input: Tensor) -> Tensor:
        process_set = self.process_set or global_process_set
        if not self.training or membership_in(process_set).size == 1:
            return super().forward(input)
        self._check_input_dim(input)
        values = input.to(torch.promote_types(input.dtype, torch.float32))
        count, mean, variance = _moments(values, process_set)
        self._track(mean, variance * count / torch.clamp_min(count, 2).sub(1))
        function: Any = _Standardize
        result = function.apply(values, count, mean, variance.add(self.eps).sqrt(), process_set)
        if self.affine:
            result = result * _by_channel(self.weight, values) + _by_channel(self.bias, values)
        # Backward needs the standardized values, so a later layer must not change them in place.
        output: Tensor = result.to(input.dtype, copy=not self.affine)
        return output

    def _track(self, mean: Tensor, variance: Tensor) -> None:
        batches = self.num_batches_tracked
        if not self.track_running_stats or batches is None:
            return
        batches.add_(1)
        weight = self.momentum if self.momentum is not None else 1 / float(batches)
        for running, new in (self.running_mean, mean), (self.running_var, variance):
            if running is not None:
                running.mul_(1 - weight).add_(new.to(running.dtype), alpha=weight)
