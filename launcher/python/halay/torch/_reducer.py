"""Reduces an optimizer's gradients while backward is still running."""

import collections
import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from halay import _exchange
from halay._compression import Cast
from halay._handles import PendingOperation, results_of
from halay._job import current_job, process
from halay._process_set import membership_in
from halay._torch_adapter import eager
from halay.torch._buckets import Bucket, buckets_of
from halay.torch._coordinator import Coordinator, GradientMask, coordinator_of
from halay.torch._gradient_state import GradientState
from halay.torch._sparse import start_sparse

_created = itertools.count()


class Exchange(_exchange.Exchange):
    """Saved optimizers refer to this class by its module and name."""


class Reducer:
    """Starts each bucket's allreduce when its gradients are ready, and the rest after backward.

    When backward ends, the ranks first tell each other which parameters have a local gradient. So a
    parameter that only some ranks used is reduced, and one that no rank used keeps `grad = None`.
    """

    def __init__(self, exchange: Exchange, names: dict[Tensor, str], passes: int) -> None:
        self.created = next(_created)
        self.passes = passes
        self.exchange = exchange
        self.gradients: dict[Tensor, GradientState] = {}
        self.missed_round = False
        self.is_discarding = False
        #: Whether a gradient first arrived after the script had begun to use the other gradients.
        self.was_late = False
        self.rounds_done = 0
        self._first_sent: GradientState | None = None
        self._names = names
        self._buckets: list[Bucket] = []
        self._bucket_of: dict[GradientState, Bucket] = {}
        self._passes_done = 0
        self._is_awaited = False
        self._registration: tuple[Coordinator, int] | None = None

    @property
    def coordinator(self) -> Coordinator:
        return self._registered()[0]

    @property
    def number(self) -> int:
        """The optimizer's number within its process set, which is the same on all ranks."""
        return self._registered()[1]

    def watch(self, parameters: Sequence[Tensor], together: bool = False) -> None:
        """Assigns buckets and hooks to the parameters that have none yet."""
        new = [each for each in reversed(parameters) if each not in self.gradients]
        limit = current_job().settings.bucket_bytes if process.job else None
        if not isinstance(self.exchange.compression, Cast):
            limit = 0  # A user's own compressor expects one gradient at a time.
        elif together:
            limit = 1 << 62
        # A frozen parameter would keep its bucket from starting during backward.
        trained = [each for each in new if each.requires_grad]
        frozen = [each for each in new if not each.requires_grad and _can_have_gradient(each)]
        for members in *buckets_of(trained, limit), *buckets_of(frozen, limit):
            gradients = [GradientState.of(parameter, self) for parameter in members]
            self._buckets.append(bucket := Bucket(gradients, [self._names[p] for p in members]))
            self.gradients.update(zip(members, gradients, strict=True))
            self._bucket_of.update(dict.fromkeys(gradients, bucket))

    def reset_pass_count(self) -> None:
        """Makes the next backward pass count as the first of `passes`."""
        self._passes_done, self.was_late = 0, False

    def clear(self) -> None:
        """Resets the gradients' states for `zero_grad`.

        If a backward pass has raised after it started some buckets, those are completed first.
        """
        if self._first_sent:
            self.is_discarding = True
            try:
                self.reduce_now()
            finally:
                self.is_discarding = False
        self.reset_pass_count()
        for gradient in self.gradients.values():
            gradient.clear()

    def check_for_cleared_gradients(self) -> None:
        """Detects a call of the model's `zero_grad`, which does not go through the optimizer."""
        if self._first_sent and self._first_sent.was_cleared:
            self.clear()
            for parameter in self.gradients:
                parameter.grad = None

    def before_accumulation(self) -> None:
        # The callback is queued by every hook, since a pass that raises loses its callbacks.
        _in_backward.add(self)
        _queue_end_of_backward()

    def after_accumulation(self, gradient: GradientState) -> None:
        local: Any = gradient.parameter.grad
        if self._passes_done + 1 < self.passes or local.is_sparse or not self.exchange.member:
            return
        bucket = self._bucket_of[gradient]
        bucket.ready.add(gradient)
        if local.is_cuda:
            bucket.streams.add(torch.cuda.current_stream(local.device))
        if len(bucket.ready) == len(bucket.gradients):
            self._start(bucket, bucket.ready)
            self._first_sent = self._first_sent or gradient

    def end_backward(self) -> bool:
        """Counts the pass, and returns whether the gradients must be reduced now."""
        own = self._own()
        accumulated = [gradient.end_backward() for gradient in own]
        if not self.exchange.member:
            return False
        if any(accumulated):
            self._passes_done += 1
        if self._passes_done >= self.passes:
            self._passes_done = 0
            return True
        for gradient in own:
            gradient.defer()
        return False

    def reduce_now(self) -> None:
        for gradient in self._own():
            gradient.end_deferral()
        if self.exchange.member:
            self._is_awaited = True
            self.coordinator.negotiate([self])

    def gradient_mask(self) -> GradientMask:
        """Returns a row for each parameter, which describes its local gradient.

        Column 0 is 1 for a dense gradient. Column 1 holds the `sparse_dim` of a sparse gradient.
        """
        found = np.zeros((len(self.gradients), 2), dtype=np.uint8)
        for row, gradient in enumerate(self.gradients.values()):
            gradient.end_deferral()
            if gradient.owner is self and gradient.is_due:
                local: Any = gradient.parameter.grad if gradient.sent is None else gradient.sent
                found[row] = (0, local.sparse_dim()) if local.is_sparse else (1, 0)
        return found

    def reduce(self, gradient_mask: GradientMask) -> None:
        """Reduces every gradient that has a local part on any rank."""
        found = list(zip(self.gradients.values(), gradient_mask.tolist(), strict=True))
        sparse = {gradient: dims for gradient, (dense, dims) in found if dims and not dense}
        as_dense = self.exchange.sparse_as_dense
        in_buckets = [gradient for gradient, (dense, dims) in found if dense or (dims and as_dense)]
        wanted = set(in_buckets)
        buckets = list(dict.fromkeys(self._bucket_of[gradient] for gradient in in_buckets))
        gathered = [gradient for gradient in sparse if gradient not in wanted]
        operations = [self._start(bucket, wanted) for bucket in buckets]
        operations += [self._start_sparse(gradient, sparse[gradient]) for gradient in gathered]
        results = results_of(operations)

        received = dict(zip(gathered, results[len(buckets) :], strict=True))
        for bucket, parts in zip(buckets, results, strict=False):
            for gradient, part in zip(bucket.gradients, parts, strict=True):
                if gradient in wanted:
                    is_sparse = gradient in sparse
                    received[gradient] = part.to_sparse(sparse[gradient]) if is_sparse else part
        with torch.no_grad():
            for gradient, part in received.items():
                self.was_late |= self._is_awaited and gradient.parameter.grad is None
                gradient.receive(part, self._is_awaited)
        self.rounds_done += 1

    def may_need_another_round(self) -> bool:
        """Returns whether backward has added to a gradient after its bucket was started."""
        return any(each.is_new and each.sent is not None for each in self.gradients.values())

    def end_round(self) -> None:
        """Resets the buckets, also after a failure, when pending allreduces may never finish."""
        self._is_awaited, self._first_sent = False, None
        for bucket in self._buckets:
            bucket.ready, bucket.pending = set(), None
        for gradient in self._own():
            gradient.sent = None

    def _own(self) -> list[GradientState]:
        return [gradient for gradient in self.gradients.values() if gradient.owner is self]

    def _registered(self) -> tuple[Coordinator, int]:
        coordinator = coordinator_of(membership_in(self.exchange.process_set))
        if self._registration is None or self._registration[0] is not coordinator:
            self._registration = coordinator, coordinator.register(self)
        return self._registration

    def _start(self, bucket: Bucket, wanted: set[GradientState]) -> PendingOperation:
        if bucket.pending is None:
            exchange = self.exchange
            bucket.pending = bucket.start(
                self.coordinator.member,
                f"optimizer{self.number}.",
                exchange.reduction,
                exchange.compression,
                wanted,
            )
        return bucket.pending

    def _start_sparse(self, gradient: GradientState, sparse_dims: int) -> PendingOperation:
        parameter, local = gradient.parameter, gradient.take()
        if local is None:
            indices = parameter.new_empty((sparse_dims, 0), dtype=torch.int64)
            values = parameter.new_empty((0, *parameter.shape[sparse_dims:]))
            local = torch.sparse_coo_tensor(indices, values, parameter.shape)
        elif not local.is_sparse:
            local = local.to_sparse(sparse_dims)
        name = f"optimizer{self.number}.{self._names[parameter]}"
        return start_sparse(self.coordinator.member, local, name, self.exchange.reduction.op)


def _can_have_gradient(parameter: Tensor) -> bool:
    return parameter.is_floating_point() or parameter.is_complex()


#: The reducers whose parameters the running backward pass has reached.
_in_backward: weakref.WeakSet[Reducer] = weakref.WeakSet()


def _queue_end_of_backward() -> None:
    variable: Any = torch.autograd.Variable
    variable._execution_engine.queue_callback(_end_backward)


def _defer_to_outer_pass() -> bool:
    """Within a nested backward pass, moves the callback to the outer pass and returns True.

    A reentrant checkpoint runs one pass inside another. PyTorch 1.13 cannot tell the two apart.
    """
    outer = getattr(torch._C, "_current_autograd_node", lambda: None)()
    later = [node for node, _ in getattr(outer, "next_functions", ()) if node is not None]
    if not later:
        return False

    def queue(_: object) -> None:
        handle.remove()
        _queue_end_of_backward()

    handle = later[0].register_prehook(queue)
    return True


@eager
def _end_backward() -> None:
    if not _in_backward or _defer_to_outer_pass():
        return
    reached = sorted(_in_backward, key=lambda reducer: reducer.created)
    _in_backward.clear()
    due: dict[int, list[Reducer]] = collections.defaultdict(list)
    for reducer in reached:
        if reducer.end_backward():
            due[reducer.exchange.process_set.process_set_id or 0].append(reducer)
    for _, reducers in sorted(due.items()):
        reducers[0].coordinator.negotiate(reducers)
