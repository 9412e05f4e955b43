"""Reducing an optimizer's gradients while backward is still running."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from halay import _operations
from halay._compression import Cast, Compressor
from halay._handles import Pending, results_of
from halay._job import current_job
from halay._operations import ReduceOp, Reduction
from halay._process_set import ProcessSet, membership_in
from halay.torch._buckets import Bucket, plan_buckets
from halay.torch._sparse import start_sparse


@dataclass(frozen=True)
class Exchange:
    """How gradients travel."""

    process_set: ProcessSet
    reduction: Reduction
    compression: Compressor
    sparse_as_dense: bool


def _after_accumulation(parameter: Any, hook: Callable[..., None]) -> tuple[Any, object]:
    """Returns the hook's handle, and what must stay alive for it to be called."""
    was_trainable = parameter.requires_grad
    parameter.requires_grad_(True)
    try:
        if hasattr(parameter, "register_post_accumulate_grad_hook"):  # From PyTorch 2.1.
            return parameter.register_post_accumulate_grad_hook(hook), None
        with torch.enable_grad():
            accumulator = parameter.view_as(parameter).grad_fn.next_functions[0][0]
        return accumulator.register_hook(hook), accumulator
    finally:
        parameter.requires_grad_(was_trainable)


def _store(gradient: Tensor, parameter: Tensor) -> None:
    if parameter.grad is None:
        parameter.grad = torch.empty_like(parameter)
    if parameter.grad is not gradient:
        parameter.grad.copy_(gradient)


def _remove_hooks(hooks: list[tuple[Any, object]]) -> None:
    for handle, _ in hooks:
        handle.remove()


class Reducer:
    """Starts each bucket when its gradients are final, and the rest in `finish`.

    There the ranks first tell each other which parameters have a gradient. So one that only some
    ranks used is reduced, one that none used keeps having no gradient, and one that was frozen or
    unknown so far gets a bucket.
    """

    def __init__(self, exchange: Exchange, names: dict[Tensor, str], passes: int) -> None:
        self.passes = passes
        self._exchange = exchange
        self._names = names
        self._prefix = f"optimizer{next(membership_in(exchange.process_set).optimizers)}."
        self._buckets: list[Bucket] = []
        self._bucket_of: dict[Tensor, Bucket] = {}
        self._passes_done: dict[Tensor, int] = {}
        #: Gradients that travel dense but must stay sparse, with their sparse dimensions.
        self._sparse_dims: dict[Tensor, int] = {}
        self._hooks: list[tuple[Any, object]] = []
        weakref.finalize(self, _remove_hooks, self._hooks)

    @property
    def under_way(self) -> bool:
        return any(bucket.pending for bucket in self._buckets)

    @property
    def has_new_gradients(self) -> bool:
        return bool(self._passes_done)

    def watch(self, parameters: Sequence[Tensor], together: bool = False) -> None:
        """Puts those into buckets that are in none yet."""
        new = [each for each in reversed(self.in_order(parameters)) if each not in self._bucket_of]
        limit = current_job().settings.bucket_bytes
        if not isinstance(self._exchange.compression, Cast):
            limit = 0  # A user's own compressor expects one gradient at a time.
        elif together:
            limit = 1 << 62
        me = weakref.ref(self)
        for members in plan_buckets(new, limit):
            self._buckets.append(bucket := Bucket(members, list(map(self._name_of, members))))
            for parameter in members:
                self._bucket_of[parameter] = bucket

                def hook(*_: object, parameter: Tensor = parameter) -> None:
                    if reducer := me():
                        reducer._on_gradient(parameter)

                self._hooks.append(_after_accumulation(parameter, hook))

    def in_order(self, parameters: Sequence[Tensor]) -> list[Tensor]:
        """That of their names, since ranks may have given them to the optimizer in any."""
        for parameter in parameters:
            self._names.setdefault(parameter, f"noname.{len(self._names)}")
        wanted = set(parameters)
        return [parameter for parameter in self._names if parameter in wanted]

    def finish(self, parameters: Sequence[Tensor]) -> None:
        """Leaves the reduced gradient in each of these that any rank has one for."""
        try:
            self._finish(self.in_order(parameters))
        except BaseException:
            for bucket in self._buckets:
                bucket.pending = None  # The other ranks may never start it.
            raise
        finally:
            self.discard()

    def discard(self) -> None:
        """Waits for what is under way, and forgets this step."""
        for bucket in self._buckets:
            if bucket.pending:
                bucket.pending.wait()
            bucket.ready, bucket.pending = 0, None
        self._passes_done.clear()
        self._sparse_dims.clear()

    def _name_of(self, parameter: Tensor) -> str:
        return self._prefix + self._names[parameter]

    def _on_gradient(self, parameter: Tensor) -> None:
        done = self._passes_done[parameter] = self._passes_done.get(parameter, 0) + 1
        if done > self.passes:
            raise AssertionError(
                f"the gradient of {self._names[parameter]} was computed more than "
                f"backward_passes_per_step ({self.passes}) times before a step"
            )
        gradient = parameter.grad
        if done < self.passes or gradient is None:
            return
        if gradient.is_sparse:
            if not self._exchange.sparse_as_dense:
                return
            self._sparse_dims[parameter] = gradient.sparse_dim()
            parameter.grad = gradient.to_dense()
        bucket = self._bucket_of[parameter]
        bucket.ready += 1
        if gradient.is_cuda:
            bucket.streams.add(torch.cuda.current_stream(gradient.device))
        if bucket.ready == len(bucket.parameters):
            self._start(bucket)

    def _start(self, bucket: Bucket) -> Pending:
        exchange = self._exchange
        if bucket.pending is None:
            member = membership_in(exchange.process_set)
            bucket.pending = bucket.start(member, exchange.reduction, exchange.compression)
        return bucket.pending

    def _survey(self, parameters: Sequence[Tensor]) -> tuple[list[Tensor], dict[Tensor, int]]:
        """Those whose gradients travel dense, and those that end sparse, in so many dimensions."""
        found = np.zeros((len(parameters), 2), dtype=np.uint8)
        for index, parameter in enumerate(parameters):
            if (gradient := parameter.grad) is not None:
                dims = gradient.sparse_dim() if gradient.is_sparse else 0
                dims = self._sparse_dims.get(parameter, dims)
                found[index] = dims == 0, dims
        member = membership_in(self._exchange.process_set)
        name = self._prefix + "(which parameters have a gradient)"
        _operations.allreduce(member, [found], name, Reduction(ReduceOp.Max), True).result()
        pairs = list(zip(parameters, found.tolist(), strict=True))
        as_dense = self._exchange.sparse_as_dense
        return (
            [parameter for parameter, (dense, dims) in pairs if dense or (dims and as_dense)],
            {parameter: dims for parameter, (dense, dims) in pairs if dims and not dense},
        )

    def _finish(self, parameters: Sequence[Tensor]) -> None:
        dense, sparse = self._survey(parameters)
        self.watch(dense)
        for parameter in dense:
            if parameter.grad is not None and parameter.grad.is_sparse:
                parameter.grad = parameter.grad.to_dense()
        buckets = list(dict.fromkeys(self._bucket_of[parameter] for parameter in dense))
        operations = [self._start(bucket) for bucket in buckets]
        used = set(dense)
        gathered = [parameter for parameter in sparse if parameter not in used]
        operations += [self._start_sparse(parameter, sparse[parameter]) for parameter in gathered]
        results = results_of(operations)

        with torch.no_grad():
            for bucket, gradients in zip(buckets, results, strict=False):
                for parameter, gradient in zip(bucket.parameters, gradients, strict=True):
                    if parameter in used and parameter in sparse:
                        parameter.grad = gradient.to_sparse(sparse[parameter])
                    elif parameter in used:
                        _store(gradient, parameter)
        for parameter, gradient in zip(gathered, results[len(buckets) :], strict=True):
            parameter.grad = gradient

    def _start_sparse(self, parameter: Tensor, sparse_dims: int) -> Pending:
        gradient = parameter.grad
        if gradient is None:
            indices = parameter.new_empty((sparse_dims, 0), dtype=torch.int64)
            values = parameter.new_empty((0, *parameter.shape[sparse_dims:]))
            gradient = torch.sparse_coo_tensor(indices, values, parameter.shape)
        member = membership_in(self._exchange.process_set)
        return start_sparse(member, gradient, self._name_of(parameter), self._exchange.reduction.op)
