"""Finds the TensorAdapter for a tensor, without importing a framework that is not in use."""

import functools
import importlib
from typing import cast

from halay._tensor_adapter import TensorAdapter

#: Each tensor class's full name maps to its adapter, or to the name of the module that is one. Such
#: a module is imported on first use, and not by its front end, since a pickled function can call a
#: collective in a process that has never imported the front end.
_adapters: dict[str, TensorAdapter | str] = {
    "numpy.ndarray": "halay._numpy_adapter",
    "torch.Tensor": "halay._torch_adapter",
}


def _full_name(tensor_class: type) -> str:
    return f"{tensor_class.__module__}.{tensor_class.__qualname__}"


def register_adapter(tensor_class: type, adapter: TensorAdapter) -> None:
    """Makes the collectives accept instances of `tensor_class` and of its subclasses."""
    _adapters[_full_name(tensor_class)] = adapter
    _adapter_for_class.cache_clear()


@functools.cache
def _adapter_for_class(tensor_class: type) -> TensorAdapter:
    for base in tensor_class.__mro__:
        adapter = _adapters.get(_full_name(base))
        if isinstance(adapter, str):
            return cast(TensorAdapter, importlib.import_module(adapter))
        if adapter is not None:
            return adapter
    raise TypeError(f"expected a {' or a '.join(_adapters)}, not {tensor_class.__name__}")


def adapter_of(tensor: object) -> TensorAdapter:
    tensor_class: type = type(tensor)
    return _adapter_for_class(tensor_class)
