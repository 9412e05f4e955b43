"""What the collectives need from a kind of tensor."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol

from halay import _native

Nature = Literal["bool", "integer", "float", "complex"]
Transform = Callable[[Sequence[Any]], Sequence[Any]]


class Kit(Protocol):
    """Each is a module. A `work` tensor is what `dense` gave."""

    def nature(self, tensor: Any) -> Nature: ...

    def gpu_of(self, tensor: Any) -> int | None: ...

    def element_bytes(self, tensor: Any) -> int: ...

    def dense(self, tensor: Any, copy: bool, on_host: bool = False) -> Any:
        """Its values in row-major order: a copy, if asked for or needed."""

    def give_back(self, work: Any, tensor: Any, in_place: bool) -> Any:
        """Returns `tensor` with the values of `work`, or else `work` on the tensor's device."""

    def scale(self, work: Any, factor: float) -> None: ...

    def export(self, work: Any, channel: _native.Channel, as_bytes: bool) -> object:
        """Its memory as one row of real numbers or of bytes."""

    def adopt(self, array: object, like: Any, shape: Sequence[int]) -> Any:
        """A tensor on the bytes that an operation received."""

    def counts(self, values: list[int]) -> Any:
        """A tensor of int32 on the CPU."""

    def narrowed(self, tensor: Any, type_name: str) -> Any: ...

    def converted(self, tensor: Any, dtype: Any) -> Any: ...

    def tracked(self, forward: Transform, backward: Transform, tensors: Sequence[Any]) -> list[Any]:
        """`forward(tensors)`, with `backward` as its gradient if any is wanted."""


@functools.cache
def _kit_for(kind: type) -> Kit:
    ancestors = {f"{base.__module__}.{base.__name__}" for base in kind.__mro__}
    if "torch.Tensor" in ancestors:
        from halay import _torch_kit

        return _torch_kit
    if "numpy.ndarray" in ancestors:
        from halay import _numpy_kit

        return _numpy_kit
    raise TypeError(f"expected a torch.Tensor or a numpy.ndarray, not {kind.__name__}")


def kit_of(tensor: object) -> Kit:
    kind: type = type(tensor)
    return _kit_for(kind)
