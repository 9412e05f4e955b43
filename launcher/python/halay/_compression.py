"""Compression of floating-point tensors for sending."""

from dataclasses import dataclass
from typing import Any, Protocol

from halay._adapter_registry import adapter_of


class Compressor(Protocol):
    def compress(self, tensor: Any) -> tuple[Any, Any]:
        """Returns the tensor to send, and the `ctx` that `decompress` needs."""

    def decompress(self, tensor: Any, ctx: Any) -> Any: ...


@dataclass(frozen=True)
class Cast:
    """Sends floating-point tensors in the named type, or unchanged if the name is None."""

    type_name: str | None

    def compress(self, tensor: Any) -> tuple[Any, Any]:
        if self.type_name is None:
            return tensor, None
        adapter = adapter_of(tensor)
        is_float = adapter.dtype_kind(tensor) == "float"
        return adapter.cast_by_name(tensor, self.type_name) if is_float else tensor, tensor.dtype

    def decompress(self, tensor: Any, ctx: Any) -> Any:
        return tensor if ctx is None else adapter_of(tensor).cast(tensor, ctx)


class Compression:
    """The built-in compressors. Any object with `compress` and `decompress` works too."""

    none: Compressor = Cast(None)
    fp16: Compressor = Cast("float16")
    bf16: Compressor = Cast("bfloat16")
