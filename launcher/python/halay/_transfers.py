"""Sends and receives between two ranks of the job."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from halay import _native
from halay._adapter_registry import adapter_of
from halay._job import current_job, process


class PendingTransfer:
    """A send to `peers[0]`, or a receive from any of `peers`, which runs in the background.

    A receive matches the oldest send of its `name`, and fails unless their dtypes and element
    counts are equal. A GPU's tensor passes through host memory.
    """

    def __init__(
        self, is_send: bool, tensor: Any, peers: Sequence[int], name: str, timeout: float
    ) -> None:
        if process.mailbox is None or not peers:
            raise ValueError("a rank that is alone can neither send nor receive")
        job, adapter = current_job(), adapter_of(tensor)
        work = adapter.contiguous(tensor, False, True)
        self._finish: Callable[[], Any] | None = (
            None if is_send else lambda: adapter.as_result(work, tensor, True)
        )
        self._tensor = tensor
        self._world_ranks = job.world_ranks
        signature = f"{np.prod(work.shape, dtype=int)} elements of {adapter.dtype_name(work)}"
        channel: Any = None  # Only an export from a GPU uses the channel.
        self._operation = process.mailbox.submit(
            is_send,
            [job.world_ranks[peer] for peer in peers],
            name,
            signature,
            adapter.export(work, channel, True),
            timeout,
        )

    def wait(self) -> str:
        """Waits for the transfer. Returns its error message, which is empty after a success."""
        return self._operation.wait().failure

    def wait_for(self, seconds: float) -> bool:
        return self._operation.wait_for(seconds)

    def peer(self) -> int:
        """Waits, and returns the rank at the other end."""
        self.result()
        return self._world_ranks.index(self._operation.wait().peer)

    def result(self) -> list[Any]:
        if failure := self.wait():
            raise _native.HorovodInternalError(failure)
        if self._finish:
            self._finish()
            self._finish = None
        return [self._tensor]


def meet(ranks: list[int], call: str, timeout: float) -> None:
    """Returns when all of `ranks` have made this call. Unlike a barrier, it needs no channel."""
    nothing = np.empty(0, np.uint8)
    name = f"{call} of ranks {ranks}"
    is_first = current_job().rank == ranks[0]
    for is_send in not is_first, is_first:
        # The first rank gives up sooner than the others, since it can name the missing rank.
        peers, limit = (ranks[1:], timeout) if is_first else (ranks[:1], timeout * 1.1 + 5)
        for transfer in [PendingTransfer(is_send, nothing, [peer], name, limit) for peer in peers]:
            transfer.result()
