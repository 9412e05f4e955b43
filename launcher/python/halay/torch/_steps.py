"""The two kinds of distributed optimizer: one reduces gradients, and one combines updates.

Pickled optimizers refer to both classes by name.
"""

import functools
import itertools
from typing import Any, cast

import torch
from torch import Tensor

from halay import _native
from halay._objects import broadcast_object
from halay._operations import ReduceOp
from halay._reductions import allreduce, grouped_allreduce
from halay._torch_adapter import eager
from halay.torch._checksums import checksum, which_differ
from halay.torch._coordinator import allreduce_max
from halay.torch._distributed import Closure, DistributedOptimizerBase
from halay.torch._gradient_state import GradientState
from halay.torch._replica_sync import average_over

_warn_once = functools.cache(_native.warn)


class ReducingGradients(DistributedOptimizerBase):
    """The ranks reduce their gradients, and then all take the same step."""

    @eager
    def synchronize(self) -> None:
        self._watch()
        if self._exchange.member:
            self._reduce_gradients()

    def step(self, closure: Closure | None = None, *arguments: Any, **options: Any) -> Any:
        if not self._begin_step():
            return self._local_step(closure, *arguments, **options)
        closure = self._prepare(closure)
        loss = self._local_step(closure, *arguments, **options)
        self._end_step()
        return loss

    def zero_grad(self, *arguments: Any, **options: Any) -> None:
        self._clear_gradients()
        super().zero_grad(*arguments, **options)

    def _watch(self) -> None:
        super()._watch()
        if len(self._reducer.gradients) < len(self._names):
            self._reducer.watch(list(self._names))

    @eager
    def _clear_gradients(self) -> None:
        self._reducer.clear()

    @eager
    def _prepare(self, closure: Closure | None) -> Closure | None:
        if closure is None:
            self._reduce_gradients()
            if self._replica_sync.steps == 0:
                self._replica_sync.broadcast_initial_state(self)
            return None
        if self._replica_sync.steps == 0:
            self._replica_sync.broadcast_initial_state(self)

        @eager
        def reducing() -> Any:
            loss = closure()
            self._reduce_gradients()
            if not isinstance(self, torch.optim.LBFGS):
                return loss
            # The line search of L-BFGS must see the same loss on all ranks.
            exchange = self._exchange
            own = torch.as_tensor(loss).detach()
            return allreduce(own, op=exchange.reduction.op, process_set=exchange.process_set)

        return reducing

    @eager
    def _end_step(self) -> None:
        self._reducer.reset_pass_count()
        self._consumed = {each: each.reductions for each in self._reducer.gradients.values()}
        self._replica_sync.end_step(self, self._check_is_due)

    def _reduce_gradients(self) -> None:
        """Leaves the same gradients on all ranks, whatever the script has done to them."""
        if self._is_skipping:
            self._wait_for_step([], lambda: False)
            return
        reducer = self._reducer
        gradients = list(reducer.gradients.values())
        reducer.check_for_cleared_gradients()
        stale = set(filter(self._is_stale, gradients))
        for gradient in gradients:
            gradient.end_deferral()
            if gradient.owner.exchange.process_set is not self._exchange.process_set:
                raise ValueError(
                    f"{self._names[gradient.parameter]} is in DistributedOptimizers on two process "
                    "sets; delete the one that is no longer used"
                )
            is_own = not gradient.is_reduced or (gradient in stale and gradient.is_edited)
            if is_own and gradient.parameter.grad is not None and not gradient.is_due:
                gradient.mark_local()
        due = {each.owner for each in gradients if each.is_due}
        # A write through `.data` cannot be detected, so stale gradients are compared too.
        edited = any(each.is_reduced and (each in stale or each.is_edited) for each in gradients)
        if self._wait_for_step(due, lambda: edited or reducer.missed_round):
            self._reconcile([each for each in gradients if each.is_reduced])
        reducer.missed_round = False

    def _is_stale(self, gradient: GradientState) -> bool:
        """Returns whether the last step used this gradient, so that any later write is local."""
        return self._consumed.get(gradient) == gradient.reductions

    def _reconcile(self, gradients: list[GradientState]) -> None:
        """Makes reduced gradients equal again if the ranks have edited them differently.

        Clipping and unscaling leave them equal, but other edits may not.
        """
        values: list[Any] = [gradient.parameter.grad for gradient in gradients]
        member = self._reducer.coordinator.member
        if which_differ(member, "edited gradients", [checksum(values)])[0]:
            differences = which_differ(
                member, "each gradient", [checksum([each]) for each in values]
            )
            unequal = list(itertools.compress(gradients, differences))
            written = list(filter(self._is_stale, unequal))
            if edited := [gradient for gradient in unequal if not self._is_stale(gradient)]:
                self._average(edited)
            for gradient in written:
                gradient.mark_local()
            if written:
                self._reducer.coordinator.negotiate({gradient.owner for gradient in written})
        for gradient in gradients:
            gradient.set_reduced(gradient.parameter.grad)

    def _average(self, gradients: list[GradientState]) -> None:
        reducer, name = self._reducer, self._names[gradients[0].parameter]
        member = reducer.coordinator.member
        was_late, missed = allreduce_max(member, "edits", [reducer.was_late, reducer.missed_round])
        if was_late:
            raise _native.HorovodInternalError(
                f"the ranks have edited the gradient of {name} differently, because some ranks "
                "did not have it yet; if an accumulation ends early, call synchronize() before "
                "clipping"
            )
        if member.rank == 0 and not missed:
            _warn_once(
                "the ranks have edited their gradients differently, so the mean is used; if you "
                "clip parameters that are in no DistributedOptimizer, freeze them"
            )
        values: list[Any] = [gradient.parameter.grad for gradient in gradients]
        dense = [value.to_dense() if value.is_sparse else value for value in values]
        means = average_over(self._exchange.process_set, "edited", dense, not reducer.missed_round)
        with torch.no_grad():
            for value, mean in zip(values, means, strict=True):
                value.copy_(mean.to_sparse(value.sparse_dim()) if value.is_sparse else mean)

    def _broadcast_gradients(self, source: int) -> None:
        """Gives all ranks the reduced gradients of rank `source`. Collective."""
        gradients = {self._names[key]: each for key, each in self._reducer.gradients.items()}
        is_source = self._reducer.coordinator.member.rank == source
        own = {
            name: (cast(Tensor, each.parameter.grad).detach().cpu(), self._is_stale(each))
            for name, each in gradients.items()
            if is_source and each.is_reduced
        }
        found = broadcast_object(own, source, "join.gradients")
        for name, gradient in () if is_source else gradients.items():
            value, is_stale = found.get(name, (None, False))
            gradient.replace_reduced(None if value is None else value.to(gradient.parameter.device))
            self._consumed[gradient] = gradient.reductions if is_stale else -1


class CombiningUpdates(DistributedOptimizerBase):
    """Each rank takes its own step, and Adasum combines the changes of the weights."""

    def skip_synchronize(self) -> Any:
        raise AssertionError("with Adasum there is no synchronize() to skip")

    @eager
    def step(self, closure: Closure | None = None, *arguments: Any, **options: Any) -> Any:
        if not self._begin_step():
            return self._local_step(closure, *arguments, **options)
        trained = [parameter for parameter in self._names if parameter.requires_grad]
        starts = [parameter.detach().clone() for parameter in trained]
        self._wait_for_step([], lambda: False)
        loss = self._local_step(closure, *arguments, **options)
        with torch.no_grad():
            changes = [parameter - start for parameter, start in zip(trained, starts, strict=True)]
            exchange = self._exchange
            combined = changes and grouped_allreduce(
                changes,
                name="optimizer.changes",
                compression=exchange.compression,
                op=ReduceOp.Adasum,
                process_set=exchange.process_set,
            )
            for parameter, start, change in zip(trained, starts, combined, strict=True):
                parameter.copy_(start.add_(change))
        self._replica_sync.end_step(self, self._check_is_due)
        return loss
