"""The interface to a framework that may be tracing a graph, so that its tensors have no values."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from halay._handles import PendingOperation

F = TypeVar("F", bound=Callable[..., Any])
#: Submits an operation under a name, or unnamed. It is given the values of some tensors, in a type
#: that has a TensorAdapter. The operation's result must be a list of such values.
Start = Callable[[list[Any], str | None], PendingOperation]
#: The dtype's name and the shape of a result. A size that is known only at run time is None.
Spec = tuple[str, Sequence[int | None] | None]


class Framework(Protocol):
    """A module in `halay._frameworks` has these functions."""

    def unconverted(self, function: F) -> F:
        """Keeps the framework's compiler from rewriting `function` and all that it calls."""

    def is_tracing(self) -> bool: ...

    def spec_of(self, tensor: Any) -> Spec: ...

    def call(
        self, start: Start, tensors: Sequence[Any], specs: Sequence[Spec], name: Any = None
    ) -> list[Any]:
        """Runs an operation on the tensors' values: now, or whenever the traced graph runs."""

    def with_gradient(
        self,
        start: Start,
        tensors: Sequence[Any],
        specs: Sequence[Spec],
        name: Any,
        backward: Callable[[list[Any], list[Any], Any], list[Any]],
    ) -> list[Any]:
        """Like `call`, but `backward(gradients, results, name)` gives the tensors' gradients.

        The name that `backward` gets is the same on all ranks, and is for its own operation.
        """

    def get_random_state(self) -> Any:
        """Returns the state of the global generators that Keras's layers use, if there are any."""

    def set_random_state(self, state: Any) -> None: ...

    def sum(self, tensor: Any) -> Any: ...

    def to_dense(self, gradient: Any) -> Any: ...

    def zeros_like(self, variable: Any) -> Any: ...

    def is_sparse(self, gradient: Any) -> bool:
        """If this can return True, the framework is a SparseFramework."""


class SparseFramework(Framework, Protocol):
    def entries_of(self, gradient: Any, variable: Any) -> tuple[Any, Any]:
        """Returns the values and the indices of a sparse gradient, or empty ones for None."""

    def from_entries(self, values: Any, indices: Any, like: Any) -> Any:
        """`like` is a sparse gradient or a variable, and gives the dense shape."""
