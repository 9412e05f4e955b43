"""The handles that torch.distributed returns for running operations."""

import atexit
import collections
import datetime
import queue
import threading
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from halay import _native
from halay._handles import PendingOperation
from halay._transfers import PendingTransfer

_STOP_CHECK_SECONDS = 0.1


class Work(dist.Work):  # type: ignore[name-defined, misc, unused-ignore]
    """The result of `pending` is the list of output tensors, which it has filled."""

    def __init__(
        self, pending: PendingOperation | PendingTransfer, device: torch.device, owner: "WorkQueue"
    ) -> None:
        super().__init__()
        self.pending = pending
        self._device = device
        self._owner = owner
        self._is_inference = torch.is_inference_mode_enabled()
        self._lock = threading.Lock()
        self._outputs: list[Tensor] | None = None
        self._filled: Any = None
        self._future: Future[Any] | None = None

    def wait(self, timeout: datetime.timedelta | None = None) -> bool:
        if timeout and not self.pending.wait_for(timeout.total_seconds()):
            raise _native.HorovodInternalError(
                f"the operation has not ended within wait's {timeout.total_seconds():g} s"
            )
        self.result()
        self._owner.finish_ended()
        return True

    def result(self) -> list[Tensor]:
        self.pending.wait()
        with self._lock:
            if self._outputs is None:
                self._outputs = self._fill()
        if self._filled is not None:
            self._filled.wait()  # Another thread may have filled the outputs, on its own stream.
        return self._outputs

    def is_completed(self) -> bool:
        has_ended = self.pending.wait_for(0)
        if has_ended and not self.pending.wait():
            self.result()
        return has_ended

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        failure = self.pending.wait() if self.pending.wait_for(0) else ""
        return _native.HorovodInternalError(failure) if failure else None

    def _source_rank(self) -> int:
        assert isinstance(self.pending, PendingTransfer)
        return self._owner.ranks.index(self.pending.peer())

    source_rank = _source_rank

    def get_future(self) -> Future[Any]:
        if self._future is None:
            devices: Any = [self._device] if self._device.type == "cuda" else None
            future: Future[Any] = Future(devices=devices)
            # DDP takes what `set_exception` stores for a result, and crashes. An error that a
            # callback raises reaches it as an error.
            self._future = future.then(lambda ended: ended.wait())
            self._owner.complete_later(self, future)
        return self._future

    def _fill(self) -> list[Tensor]:
        if self._is_inference and not torch.is_inference_mode_enabled():
            with torch.inference_mode():
                return self._fill()
        outputs: list[Tensor] = self.pending.result()
        if self._device.type == "cuda":
            self._filled = torch.cuda.current_stream(self._device).record_event()
        return outputs


class WorkQueue:
    """Finishes the operations of one group that the script does not wait for."""

    def __init__(self, ranks: list[int]) -> None:
        self.ranks = ranks
        self._running: collections.deque[Work] = collections.deque()
        #: A script may drop the handle of a send, whose tensor must outlast the transfer.
        self._transfers: list[Work] = []
        self._lock = threading.Lock()
        self._futures: queue.SimpleQueue[tuple[Work, Future[Any]] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._is_exiting = False

    def add(self, pending: PendingOperation, device: torch.device) -> Work:
        self.finish_ended()
        self._running.append(work := Work(pending, device, self))
        return work

    def add_transfer(self, pending: PendingTransfer, device: torch.device) -> Work:
        work = Work(pending, device, self)
        with self._lock:
            self._transfers = [each for each in self._transfers if not each.is_completed()]
            self._transfers.append(work)
        return work

    def finish_ended(self) -> None:
        """Collectives end in order, so a wait for one also fills the outputs of earlier ones."""
        with self._lock:
            while self._running and self._running[0].pending.wait_for(0):
                self._running.popleft().is_completed()

    def complete_later(self, work: Work, future: Future[Any]) -> None:
        # A future's callback, such as PowerSGD's, may wait for a further collective on this thread.
        if threading.current_thread() is self._thread:
            self._complete(work, future)
            return
        with self._lock:
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="halay", daemon=True)
                self._thread.start()
                atexit.register(self._stop)
        self._futures.put((work, future))

    def close(self) -> None:
        """Ends the thread once the present futures are complete."""
        self._futures.put(None)

    def _serve(self) -> None:
        for work, future in iter(self._futures.get, None):
            self._complete(work, future)

    def _complete(self, work: Work, future: Future[Any]) -> None:
        try:
            while not work.pending.wait_for(_STOP_CHECK_SECONDS):
                if self._is_exiting:
                    raise _native.HorovodInternalError("the process is exiting")
            outputs = work.result()
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(outputs)

    def _stop(self) -> None:
        """Python would abort if the thread were within PyTorch when the interpreter ends."""
        self._is_exiting = True
        self.close()
        assert self._thread
        self._thread.join()
