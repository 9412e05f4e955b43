"""Buckets, which are groups of gradients that share one allreduce."""

from collections.abc import Container, Sequence
from typing import Any

import torch
from torch import Tensor

from halay import _operations
from halay._compression import Compressor
from halay._exchange import plan_buckets
from halay._handles import PendingOperation
from halay._operations import Reduction
from halay._process_set import Membership
from halay._torch_adapter import concatenate
from halay.torch._gradient_state import GradientState


def buckets_of(parameters: Sequence[Tensor], bucket_bytes: int | None) -> list[list[Tensor]]:
    tensors = [(p.numel() * p.element_size(), (p.dtype, p.device), p.is_cuda) for p in parameters]
    return [[parameters[i] for i in bucket] for bucket in plan_buckets(tensors, bucket_bytes)]


class Bucket:
    def __init__(self, gradients: list[GradientState], names: list[str]) -> None:
        self.gradients = gradients
        self._name = names[0]
        #: The gradients that the running backward pass has finished.
        self.ready: set[GradientState] = set()
        self.pending: PendingOperation | None = None
        #: The CUDA streams on which those gradients were computed.
        self.streams: set[Any] = set()
        shapes = (list(each.parameter.shape) for each in gradients)
        self._signature_suffix = " for " + ", ".join(map("{} {}".format, names, shapes))

    def start(
        self,
        member: Membership,
        prefix: str,
        reduction: Reduction,
        compression: Compressor,
        wanted: Container[GradientState],
    ) -> PendingOperation:
        """Starts the allreduce, whose result has one tensor for each gradient.

        Zeros are sent in place of a gradient that is not in `wanted`.
        """
        while self.streams:
            stream = self.streams.pop()
            torch.cuda.current_stream(stream.device).wait_stream(stream)
        with torch.no_grad():
            parts = [_local_gradient(gradient, gradient in wanted) for gradient in self.gradients]
            whole = parts[0] if len(parts) == 1 else concatenate(parts)
            sent, context = compression.compress(whole)
        shapes = [part.shape for part in parts]

        def unflatten(results: list[Tensor]) -> list[Tensor]:
            reduced = compression.decompress(results[0], context)
            if len(shapes) == 1:
                return [reduced]
            pieces = reduced.split([shape.numel() for shape in shapes])
            return [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]

        return _operations.allreduce(
            member, [sent], prefix + self._name, reduction, True, unflatten, self._signature_suffix
        )


def _local_gradient(gradient: GradientState, is_wanted: bool) -> Tensor:
    local = gradient.take() if is_wanted else None
    if local is None:
        return torch.zeros_like(gradient.parameter)
    return local.to_dense() if local.is_sparse else local
