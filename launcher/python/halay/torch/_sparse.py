"""Sparse tensors are reduced by gathering all ranks' entries."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from halay import _operations
from halay._handles import PendingOperation
from halay._operations import ReduceOp
from halay._process_set import Membership, ProcessSet, global_process_set, membership_in


def start_sparse(
    member: Membership,
    tensor: Tensor,
    name: str | None,
    op: int,
    wrap: Callable[[Tensor], Any] = lambda total: total,
) -> PendingOperation:
    if not tensor.is_sparse or op not in (ReduceOp.Sum, ReduceOp.Average):
        raise ValueError("a sparse allreduce takes a sparse COO tensor, and Sum or Average")

    def assemble(gathered: list[Any]) -> Any:
        (indices, _), (values, _) = gathered
        values = values / member.size if op == ReduceOp.Average else values
        return wrap(torch.sparse_coo_tensor(indices.t().contiguous(), values, tensor.shape))

    return _operations.allgather(member, [tensor._indices().t(), tensor._values()], name, assemble)


def sparse_allreduce_async(
    tensor: Tensor, name: str | None, op: int, process_set: ProcessSet = global_process_set
) -> Callable[[], Tensor]:
    """Starts to reduce a sparse tensor. Returns a function that waits for the result."""
    return start_sparse(membership_in(process_set), tensor, name, op).result
