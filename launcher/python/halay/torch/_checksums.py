"""Checksums that tell whether tensors hold the same bits on all ranks."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.utils import dlpack

from halay import _native, _torch_adapter
from halay._process_set import Membership
from halay.torch._coordinator import LIMIT, allreduce_max

#: The row width is a prime, so that it does not line up with a tensor's own rows.
_COLUMNS = 1021


def row_and_column_sums(data: Tensor) -> Tensor:
    """Shrinks bytes to the row and column sums of a grid, so that little is copied from a GPU."""
    rows = len(data) // (4 * _COLUMNS)
    grid = data[: rows * 4 * _COLUMNS].view(torch.int32).view(rows, _COLUMNS)
    sums = [grid.sum(axis, dtype=torch.int32).view(torch.uint8) for axis in (0, 1)]
    return torch.cat([*sums, data[rows * 4 * _COLUMNS :]])


def _bytes_of(tensor: Tensor) -> Tensor:
    if tensor.is_sparse:
        return torch.cat([_bytes_of(tensor._indices()), _bytes_of(tensor._values())])
    work = _torch_adapter.contiguous(tensor, copy=False)
    return work.as_strided([work.numel()], [1]).view(torch.uint8)


def checksum(tensors: Sequence[Tensor]) -> int:
    """Returns a checksum that is at least 1 and less than LIMIT."""
    parts = [_bytes_of(tensor) for tensor in tensors]
    on_gpu = [part for part in parts if part.is_cuda]
    parts = [part for part in parts if not part.is_cuda]
    if on_gpu:
        # Large tensors are summed one by one, to save memory. Small ones are concatenated first, to
        # save kernel launches.
        small = [part for part in on_gpu if len(part) < 1 << 20 or part.storage_offset() % 4]
        large = [part for part in on_gpu if len(part) >= 1 << 20 and not part.storage_offset() % 4]
        joined = [*large, *([torch.cat(small)] if small else [])]
        parts.append(torch.cat([row_and_column_sums(part) for part in joined]).cpu())
    return as_positive(_native.checksum([dlpack.to_dlpack(part) for part in parts]))


def as_positive(value: int) -> int:
    return value % (LIMIT - 1) + 1


def encode_max_and_min(value: int) -> list[int]:
    """Returns two numbers whose maxima over the ranks give the largest and smallest `value`."""
    return [value, LIMIT - value]


def max_differs_from_min(maximum: int, min_from_limit: int) -> bool:
    """Takes the maxima of the two numbers from `encode_max_and_min`."""
    return maximum != LIMIT - min_from_limit


def which_differ(member: Membership, name: str, values: Sequence[int]) -> list[bool]:
    """Returns for each checksum whether it differs between any two ranks. Collective."""
    found = allreduce_max(
        member, name, [each for value in values for each in encode_max_and_min(value)]
    )
    return list(map(max_differs_from_min, found[::2], found[1::2]))
