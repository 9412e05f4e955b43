"""A communication hook that makes DistributedDataParallel use halay's allreduce."""

import torch
from torch.distributed import GradBucket
from torch.futures import Future

from halay import _operations
from halay._handles import PendingOperation, results_of
from halay._operations import Reduction
from halay._process_set import ProcessSet, global_process_set, membership_in

_in_flight: list[tuple[PendingOperation, Future[torch.Tensor]]] = []


def allreduce_hook(process_set: ProcessSet | None, bucket: GradBucket) -> Future[torch.Tensor]:
    """Averages DDP's buckets: `model.register_comm_hook(None, hvd.allreduce_hook)`."""
    member = membership_in(process_set or global_process_set)
    gradients = bucket.buffer()
    future: Future[torch.Tensor] = Future(devices=[gradients.device] if gradients.is_cuda else None)
    _in_flight.append((_operations.allreduce(member, [gradients], None, Reduction(), True), future))
    # DDP hands over its buckets in order and waits only after the last, so no thread is needed.
    if bucket.is_last():
        operations, futures = zip(*_in_flight, strict=True)
        _in_flight.clear()
        for waiting, [mean] in zip(futures, results_of(operations), strict=True):
            waiting.set_result(mean)
    return future
