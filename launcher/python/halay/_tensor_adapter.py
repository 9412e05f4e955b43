"""The interface between the collectives and a framework's tensors."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol

from halay import _native

DtypeKind = Literal["bool", "integer", "float", "complex"]
Transform = Callable[[Sequence[Any]], Sequence[Any]]


class TensorAdapter(Protocol):
    """The tensor operations that the collectives need. A module with these functions will do.

    `tensor` is always the caller's tensor, and `work` is what `contiguous` has returned for it.
    """

    def dtype_kind(self, tensor: Any) -> DtypeKind: ...

    def dtype_name(self, tensor: Any) -> str:
        """Returns a name without the framework's prefix, such as "float32". Ranks compare it."""

    def gpu_of(self, tensor: Any) -> int | None: ...

    def element_bytes(self, tensor: Any) -> int: ...

    def contiguous(self, tensor: Any, copy: bool, on_host: bool = False) -> Any:
        """Returns the values in row-major order. It copies them if it must, or if `copy` is set."""

    def concatenate(self, tensors: Sequence[Any]) -> Any:
        """Returns a new flat tensor with the values of all `tensors`, which have one dtype."""

    def as_result(self, work: Any, tensor: Any, in_place: bool) -> Any:
        """Returns `work` on the device of `tensor`, or with `in_place` writes it into `tensor`."""

    def scale(self, work: Any, factor: float) -> None: ...

    def export(self, work: Any, channel: _native.Channel, as_bytes: bool) -> object:
        """Returns a flat view of `work` for the native module, as real numbers or as bytes."""

    def from_received(self, array: object, like: Any, shape: Sequence[int]) -> Any:
        """Views the bytes that a host has received as a tensor with the dtype of `like`."""

    def int32_tensor(self, values: list[int]) -> Any:
        """Returns the values as a tensor on the CPU."""

    def cast_by_name(self, tensor: Any, type_name: str) -> Any: ...

    def cast(self, tensor: Any, dtype: Any) -> Any: ...

    def with_gradient(
        self, forward: Transform, backward: Transform, tensors: Sequence[Any]
    ) -> list[Any]:
        """Returns `forward(tensors)`. If autograd is recording, `backward` gives the gradient."""


class GpuTensorAdapter(TensorAdapter, Protocol):
    """An adapter needs these functions too if its `gpu_of` can return a GPU."""

    def empty(self, like: Any, shape: Sequence[int]) -> Any:
        """Allocates a tensor with the dtype and the device of `like`."""

    def current_stream(self, gpu: int) -> int:
        """Returns the cudaStream_t on which the framework would now queue work."""
