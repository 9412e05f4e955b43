"""Tracks which part of a parameter's gradient is local, and which part is already reduced."""

import weakref
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils.hooks import unserializable_hook

from halay._torch_adapter import eager

_LAYOUT_ATTRIBUTES = {"device", "dtype", "is_cuda", "is_sparse", "layout", "ndim", "shape"}


class Listener(Protocol):
    """The methods of a Reducer that a GradientState calls."""

    def check_for_cleared_gradients(self) -> None: ...

    def before_accumulation(self) -> None: ...

    def after_accumulation(self, gradient: "GradientState") -> None: ...

    def reduce_now(self) -> None: ...


class _Unreduced(Tensor):
    """The class of `.grad` between the passes of `backward_passes_per_step`.

    A loop may end an accumulation early, and then clip or unscale the gradients. So the first
    operation that uses the values triggers their reduction.
    """

    @classmethod
    @eager
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        attribute = getattr(getattr(func, "__self__", None), "__name__", None)
        if attribute not in _LAYOUT_ATTRIBUTES:
            for gradient in list(_known.values()):
                if type(gradient.deferred) is cls and (owner := gradient.owner):
                    owner.reduce_now()
        internals: Any = torch._C
        with internals.DisableTorchFunction():
            return func(*args, **kwargs or {})


def _hook(
    gradient: "GradientState", method: Callable[["GradientState"], None]
) -> Callable[..., None]:
    reference = weakref.ref(gradient)

    def hook(*_: object) -> None:
        if (alive := reference()) is not None:
            method(alive)

    return unserializable_hook(eager(hook))  # type: ignore[no-any-return]


def _remove_hooks(handles: list[Any]) -> None:
    for handle in handles:
        handle.remove()


class GradientState:
    """The state of one parameter's gradient, which is a reduced part plus a local part.

    Only the local part is sent, and the result is added to the reduced part. While backward
    accumulates, the reduced part is stashed, so that `.grad` holds the local part alone. Optimizers
    that share a parameter share this object, and the newest of them reduces the gradient.
    """

    def __init__(self, parameter: Tensor) -> None:
        self.parameter = parameter
        #: Whether `.grad` holds a local part that has not been sent.
        self.is_new = False
        #: The local part that is being reduced now.
        self.sent: Tensor | None = None
        #: The local part that waits for the remaining passes of `backward_passes_per_step`.
        self.deferred: Tensor | None = None
        #: The number of reductions of this gradient so far.
        self.reductions = 0
        self._sent_version = 0
        self._is_reduced = False
        self._was_edited = False
        self._stashed: Tensor | None = None
        self._is_expected = False
        self._is_reached_again = False
        self._version_before: int | None = None
        self._listeners: list[weakref.ref[Listener]] = []
        self._register_hooks()

    @staticmethod
    def of(parameter: Tensor, listener: Listener) -> "GradientState":
        gradient = _known.get(id(parameter))
        if gradient is None:
            gradient = _known[id(parameter)] = GradientState(parameter)
        gradient._listeners = [each for each in gradient._listeners if each() is not None]
        gradient._listeners.append(weakref.ref(listener))
        return gradient

    @property
    def owner(self) -> Any:
        """The newest Reducer that watches this parameter and still exists, or None."""
        for reference in reversed(self._listeners):
            if (listener := reference()) is not None:
                return listener
        return None

    @property
    def is_reduced(self) -> bool:
        """Whether `.grad` holds the result of a reduction, and no local part."""
        return self._is_reduced and not self.is_new and self.parameter.grad is not None

    @property
    def is_due(self) -> bool:
        """Whether there is a local part that the next reduction must send or wait for."""
        return self.is_new or self.sent is not None

    @property
    def is_edited(self) -> bool:
        """Whether the script has changed or replaced the result of a reduction."""
        value: Any = self.parameter.grad
        return self._was_edited or getattr(value, "_reduced_version", None) != value._version

    @property
    def was_cleared(self) -> bool:
        """Whether the script has cleared `.grad` while its local part was being reduced."""
        if self.sent is None or self.is_new or self._is_reached_again:
            return False
        return self.parameter.grad is not self.sent or self.sent._version != self._sent_version

    def end_backward(self) -> bool:
        """Returns whether the pass has added to `.grad`.

        `autograd.grad` runs the hooks without adding anything, so the stashed part is then put
        back.
        """
        if not self._is_expected:
            return False
        self._is_expected = False
        value = self.parameter.grad
        if value is not None and value._version != self._version_before:
            self.is_new = self.sent is not value
            return True
        if not self.is_new and self._stashed is not None and self.sent is None:
            self.parameter.grad, self._stashed = self._stashed, None
        return False

    def defer(self) -> None:
        """Postpones the local part's reduction until a later pass, or until `.grad` is used."""
        if self.is_new and type(value := self.parameter.grad) is Tensor:
            value.__class__ = _Unreduced
            self.deferred = value

    def end_deferral(self) -> None:
        """Undoes `defer`. If the script has cleared or replaced `.grad`, drops the reduced part."""
        if self.deferred is not None:
            self.deferred.__class__ = Tensor
        value = self.parameter.grad
        if self.is_new and (
            value is None or (self.deferred is not None and value is not self.deferred)
        ):
            self.is_new = value is not None
            self._stashed, self._is_reduced = None, False
        self.deferred = None

    def mark_local(self) -> None:
        """Treats all of `.grad` as local, as is right when the script has assigned it."""
        self.is_new, self._is_reduced = True, False

    def take(self) -> Tensor | None:
        """Marks the local part as sent and returns it. The caller may reduce it in place."""
        if self.is_new or not self._is_reduced:
            self.sent, self.is_new = self.parameter.grad, False
            self._sent_version = 0 if self.sent is None else self.sent._version
            self._is_reached_again = False
        return self.sent

    def receive(self, reduced: Tensor, in_place: bool) -> None:
        """Adds the result of a reduction to the reduced part.

        With `in_place`, the script still holds the tensor that was sent, so the sum is written
        there.
        """
        total, self.sent = self.sent, None
        previous, self._stashed = self._stashed, None
        if total is None and not self.is_new and self.is_reduced:
            previous, self._was_edited = self.parameter.grad, self.is_edited
        if total is not None and total.layout == reduced.layout:
            total = total if total is reduced else total.copy_(reduced)
        else:
            total = (
                reduced if reduced.is_sparse else torch.empty_like(self.parameter).copy_(reduced)
            )
        was_edited = self._was_edited and previous is not None
        if previous is not None:
            into, term = (total, previous) if in_place else (previous, total)
            total = term + into if into.is_sparse and not term.is_sparse else into.add_(term)
        self._is_reduced = True
        self.reductions += 1
        if self.is_new:
            self._stashed = total
        else:
            self.set_reduced(total)
        self._was_edited = was_edited

    def set_reduced(self, value: Any) -> None:
        """Makes `value` the gradient, and records its version so that a later edit is noticed."""
        if self.parameter.grad is not value:
            self.parameter.grad = value
        value._reduced_version, self._was_edited = value._version, False

    def replace_reduced(self, value: Tensor | None) -> None:
        """Replaces the reduced part, on a rank that has missed reductions."""
        if self.is_new:
            self._stashed = value
        elif value is not None:
            self._is_reduced = True
            self.set_reduced(value)
        elif self.is_reduced:
            self.parameter.grad = None

    def clear(self) -> None:
        """Discards the local part and resets the state, before `zero_grad` clears `.grad`."""
        self.end_deferral()
        if self._stashed is not None:
            self.parameter.grad = self._stashed
        self._stashed = self.sent = None
        self.is_new = self._is_reduced = self._was_edited = self._is_expected = False

    def _register_hooks(self) -> None:
        parameter: Any = self.parameter
        after = _hook(self, GradientState._after_accumulation)
        was_trainable = parameter.requires_grad
        parameter.requires_grad_(True)
        handles = [parameter.register_hook(_hook(self, GradientState._before_accumulation))]
        # PyTorch 2.1 added this kind of hook.
        if hasattr(parameter, "register_post_accumulate_grad_hook"):
            handles.append(parameter.register_post_accumulate_grad_hook(after))
        else:
            with torch.enable_grad():
                self._accumulator = parameter.view_as(parameter).grad_fn.next_functions[0][0]
            handles.append(self._accumulator.register_hook(after))
        parameter.requires_grad_(was_trainable)
        weakref.finalize(self, _remove_hooks, handles)

    def _before_accumulation(self) -> None:
        if owner := self.owner:
            owner.check_for_cleared_gradients()
        self.end_deferral()
        if self.is_reduced and self.sent is None:
            self._was_edited, self._stashed = self.is_edited, self.parameter.grad
            self.parameter.grad = None
        elif self.sent is not None and not self.is_new:
            # A nested backward pass has reached the parameter while its gradient is being reduced.
            self.parameter.grad, self._is_reached_again = None, True
        if not self._is_expected or self.parameter.grad is None:
            value = self.parameter.grad
            self._version_before = None if value is None else value._version
        self._is_expected = True
        if owner:
            owner.before_accumulation()

    def _after_accumulation(self) -> None:
        if self.parameter.grad is not None and (owner := self.owner):
            self.is_new, self._version_before = True, None
            owner.after_accumulation(self)


#: The key is the `id` of the parameter, which stays valid because its state keeps it alive.
_known: weakref.WeakValueDictionary[int, GradientState] = weakref.WeakValueDictionary()
