"""The ProcessGroup, whose methods have the names and parameters that PyTorch calls them by."""

import itertools
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import Tensor

from halay import _native
from halay._handles import PendingOperation
from halay._process_set import Membership
from halay._transfers import PendingTransfer
from halay._worker_detector import worker_detector
from halay.torch._backend import collectives
from halay.torch._backend.work import Work, WorkQueue

_CPU = torch.device("cpu")
#: The signatures in its stubs differ between versions of PyTorch.
_ProcessGroup: Any = dist.ProcessGroup


class _InOrder(Membership):
    """Matches collectives by their order alone, so that different kinds meet and are reported."""

    def __init__(self, channel: _native.Channel, rank: int, ranks: list[int]) -> None:
        super().__init__(channel, rank, ranks)
        self._numbers = itertools.count(1)

    def name(self, kind: str, given: str | None) -> str:
        worker_detector.require_rank()
        return f"collective {next(self._numbers)}"

    def is_numbered(self, name: str) -> bool:
        return True


def _op(options: Any) -> Any:
    """A ProcessGroup's methods also take an op alone, or no options."""
    op = getattr(options, "reduceOp", dist.ReduceOp.SUM if options is None else options)
    return op if hasattr(op, "op") else cast(Any, dist.ReduceOp)(op)


def _root(options: Any) -> int:
    return int(getattr(options, "rootRank", options or 0))


def _listed(tensors: Tensor | list[Tensor]) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else tensors


class HalayProcessGroup(_ProcessGroup):  # type: ignore[misc]
    supports_coalescing = supports_splitting = False
    supports_time_estimate = _supports_time_estimate = False
    options = None

    def __init__(
        self, channel: _native.Channel, rank: int, ranks: list[int], number: int, timeout: float
    ) -> None:
        super().__init__(rank, len(ranks))
        self._member = _InOrder(channel, rank, ranks)
        self._works = WorkQueue(ranks)
        self._timeout = timeout
        self._name = self._description = ""
        #: Sends and receives match by this, since PyTorch's name can differ between ranks.
        self._label = f"group {number} of ranks {ranks}"

    def getBackendName(self) -> str:
        return "halay"

    def _get_backend(self, device: torch.device) -> "HalayProcessGroup":
        """PyTorch asks a device's back end what it supports. This group serves every device."""
        return self

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def shutdown(self) -> None:
        self._member.channel.leave()
        self._works.close()

    abort = shutdown

    def _started(self, pending: PendingOperation, like: Tensor) -> Work:
        return self._works.add(pending, like.device)

    def allreduce(self, tensors: Any, opts: Any = None) -> Work:
        tensors = _listed(tensors)
        return self._started(collectives.allreduce(self._member, tensors, _op(opts)), tensors[0])

    allreduce_coalesced = allreduce

    def reduce(self, tensors: list[Tensor], opts: Any) -> Work:
        pending = collectives.reduce(self._member, tensors, _op(opts), _root(opts))
        return self._started(pending, tensors[0])

    def broadcast(self, tensors: Any, opts: Any = None) -> Work:
        tensors = _listed(tensors)
        return self._started(collectives.broadcast(self._member, tensors, _root(opts)), tensors[0])

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        if isinstance(inputs, Tensor):
            outputs, inputs = [outputs], [inputs]
        return self._started(collectives.allgather(self._member, outputs, inputs), inputs[0])

    def allgather_coalesced(self, by_rank: Any, inputs: list[Tensor], opts: Any = None) -> Work:
        return self.allgather(list(zip(*by_rank, strict=True)), inputs)

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self.allgather([[output]], [tensor])

    def all_gather_single_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        return self.allgather([[output] for output in outputs], inputs)

    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        pending = collectives.reduce_scatter(self._member, outputs, inputs, _op(opts))
        return self._started(pending, outputs[0])

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter([output], [[tensor]], opts)

    def reduce_scatter_single_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        return self.reduce_scatter(outputs, [[tensor] for tensor in inputs], opts)

    def gather(self, outputs: Any, inputs: list[Tensor], opts: Any) -> Work:
        own = outputs[0] if outputs else []
        pending = collectives.gather(self._member, own, inputs[0], _root(opts))
        return self._started(pending, inputs[0])

    def scatter(self, outputs: list[Tensor], inputs: Any, opts: Any) -> Work:
        own = inputs[0] if inputs else []
        pending = collectives.scatter(self._member, outputs[0], own, _root(opts))
        return self._started(pending, outputs[0])

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Work:
        return self._started(collectives.alltoall(self._member, outputs, inputs), inputs[0])

    def all_to_all_single(
        self, output: Tensor, tensor: Tensor, output_rows: Any, input_rows: Any, opts: Any = None
    ) -> Work:
        pending = collectives.alltoall_single(self._member, output, tensor, output_rows, input_rows)
        return self._started(pending, tensor)

    def barrier(self, opts: Any = None) -> Work:
        return self._works.add(collectives.barrier(self._member), _CPU)

    def send(self, tensors: list[Tensor], peer: int, tag: int) -> Work:
        return self._transfer(True, tensors, [peer], tag)

    def recv(self, tensors: list[Tensor], peer: int, tag: int) -> Work:
        return self._transfer(False, tensors, [peer], tag)

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> Work:
        others = [rank for rank in range(self._member.size) if rank != self._member.rank]
        return self._transfer(False, tensors, others, tag)

    def _transfer(self, is_send: bool, tensors: list[Tensor], peers: list[int], tag: int) -> Work:
        worker_detector.require_rank()
        if not all(0 <= peer < self._member.size for peer in peers):
            raise ValueError(f"a group of {self._member.size} ranks has no rank {peers[0]}")
        [tensor] = tensors
        ranks = [self._member.ranks[peer] for peer in peers]
        name = f"tag {tag} in {self._label}"
        pending = PendingTransfer(is_send, tensor, ranks, name, self._timeout)
        return self._works.add_transfer(pending, tensor.device)

    # PyTorch before 2.13 calls these methods by other names.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single
