"""The TensorAdapter for PyTorch. Tensors reach C++ by DLPack, so halay does not link libtorch."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils import dlpack

from halay import _native
from halay._tensor_adapter import DtypeKind, Transform

F = TypeVar("F", bound=Callable[..., Any])


def eager(function: F) -> F:
    """Acts as `torch.compiler.disable`, but imports the compiler only at the first call."""
    disable: Callable[[F], F] = getattr(torch, "_disable_dynamo", lambda same: same)
    return disable(function)


def dtype_kind(tensor: Tensor) -> DtypeKind:
    if tensor.is_floating_point():
        return "float"
    if tensor.is_complex():
        return "complex"
    return "bool" if tensor.dtype == torch.bool else "integer"


def dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def gpu_of(tensor: Tensor) -> int | None:
    return tensor.get_device() if tensor.is_cuda else None


def element_bytes(tensor: Tensor) -> int:
    return tensor.element_size()


def contiguous(tensor: Tensor, copy: bool, on_host: bool = False) -> Tensor:
    if tensor.layout != torch.strided or tensor.is_quantized:
        raise ValueError(
            "only dense tensors can be sent; for a sparse one, see sparse_allreduce_async"
        )
    if not tensor.is_cuda and tensor.device.type != "cpu":
        raise ValueError(f"a tensor must be on the CPU or on a CUDA GPU, not on {tensor.device}")
    work = tensor.detach().cpu() if on_host else tensor.detach()
    if copy or not work.is_contiguous() or work.is_conj() or work.is_neg():
        return work.clone(memory_format=torch.contiguous_format)
    return work


def concatenate(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def as_result(work: Tensor, tensor: Tensor, in_place: bool) -> Tensor:
    if not in_place:
        return work.to(tensor.device)
    if work.data_ptr() != tensor.data_ptr():
        tensor.data.copy_(work)
    return tensor


def scale(work: Tensor, factor: float) -> None:
    if dtype_kind(work) in ("float", "complex"):
        work.mul_(factor)
    else:
        work.copy_(work.double() * factor)


def export(work: Tensor, channel: _native.Channel, as_bytes: bool) -> object:
    flat = work.as_strided([work.numel()], [1])
    if as_bytes or work.dtype == torch.bool:
        flat = flat.view(torch.uint8)
    elif work.is_complex():
        flat = torch.view_as_real(flat)
    if not work.is_cuda:
        return dlpack.to_dlpack(flat)
    with torch.cuda.device(work.device):
        # Passing halay's stream makes it wait for all work queued on the current stream.
        return flat.__dlpack__(stream=channel.stream(work.get_device()))


def from_received(array: object, like: Tensor, shape: Sequence[int]) -> Tensor:
    if math.prod(shape) == 0:
        return empty(like, shape)
    return dlpack.from_dlpack(array).view(like.dtype).view(tuple(shape)).detach()


def empty(like: Tensor, shape: Sequence[int]) -> Tensor:
    return like.new_empty(tuple(shape))


def current_stream(gpu: int) -> int:
    return int(torch.cuda.current_stream(gpu).cuda_stream)


def int32_tensor(values: list[int]) -> Tensor:
    return torch.tensor(values, dtype=torch.int32, device="cpu")


def cast_by_name(tensor: Tensor, type_name: str) -> Tensor:
    return tensor.to(getattr(torch, type_name))


def cast(tensor: Tensor, dtype: Any) -> Tensor:
    return tensor.to(dtype=dtype)


class _Collective(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        forward, ctx.reverse, *tensors = args
        return tuple(forward(tensors))

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.reverse(gradients)


def with_gradient(forward: Transform, backward: Transform, tensors: Sequence[Any]) -> list[Any]:
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        function: Any = _Collective
        return list(function.apply(forward, backward, *tensors))
    return list(forward(tensors))
