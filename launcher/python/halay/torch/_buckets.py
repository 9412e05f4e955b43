"""Gradients that travel together."""

import collections
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from halay import _operations
from halay._compression import Compressor
from halay._handles import Pending
from halay._operations import Reduction
from halay._process_set import Membership

# As in the native trainer.
_CPU_BUCKET_BYTES = 1 << 20
_GPU_BUCKET_BYTES = 8 << 20


def plan_buckets(parameters: Sequence[Tensor], bucket_bytes: int | None) -> list[list[Tensor]]:
    """Small parameters share a bucket with their neighbours. A large one is reduced in place."""
    buckets: list[list[Tensor]] = []
    filling: dict[tuple[torch.dtype, torch.device], list[Tensor]] = collections.defaultdict(list)
    filled: collections.Counter[tuple[torch.dtype, torch.device]] = collections.Counter()
    for parameter in parameters:
        usual = _GPU_BUCKET_BYTES if parameter.is_cuda else _CPU_BUCKET_BYTES
        limit = usual if bucket_bytes is None else bucket_bytes
        size = parameter.numel() * parameter.element_size()
        if size >= min(limit, usual):
            buckets.append([parameter])
            continue
        kind = parameter.dtype, parameter.device
        filling[kind].append(parameter)
        filled[kind] += size
        if filled[kind] >= limit:
            buckets.append(filling.pop(kind))
            del filled[kind]
    return [*buckets, *filling.values()]


class Bucket:
    def __init__(self, parameters: list[Tensor], names: list[str]) -> None:
        self.parameters = parameters
        self.name = names[0]
        #: How many of the parameters have their final gradient.
        self.ready = 0
        self.pending: Pending | None = None
        #: The CUDA streams that their gradients were made on.
        self.streams: set[Any] = set()
        members = zip(names, parameters, strict=True)
        self._note = " for " + ", ".join(f"{name} {list(each.shape)}" for name, each in members)

    def start(self, member: Membership, reduction: Reduction, compression: Compressor) -> Pending:
        """Its result is the reduced gradient of each parameter. A missing one counts as zeros."""
        while self.streams:
            stream = self.streams.pop()
            torch.cuda.current_stream(stream.device).wait_stream(stream)
        parts = [
            torch.zeros_like(parameter) if gradient is None or gradient.is_sparse else gradient
            for parameter, gradient in ((each, each.grad) for each in self.parameters)
        ]
        with torch.no_grad():
            whole = parts[0] if len(parts) == 1 else torch.cat([part.reshape(-1) for part in parts])
            sent, context = compression.compress(whole)

        def take_apart(results: list[Tensor]) -> list[Tensor]:
            reduced = compression.decompress(results[0], context)
            if len(parts) == 1:
                return [reduced]
            pieces = reduced.split([part.numel() for part in parts])
            return [piece.view(part.shape) for piece, part in zip(pieces, parts, strict=True)]

        return _operations.allreduce(
            member, [sent], self.name, reduction, True, take_apart, self._note
        )
