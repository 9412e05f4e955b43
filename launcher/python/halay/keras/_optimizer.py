"""The public functions that return a distributed optimizer, with `horovod.keras`'s parameters."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import keras

from halay._compression import Compressor
from halay._exchange import Exchange, gradient_reduction
from halay._operations import ReduceOp
from halay._process_set import ProcessSet, global_process_set
from halay.keras._backend import Compression
from halay.keras._distributed import distribute, summed_passes


def DistributedOptimizer(
    optimizer: Any,
    name: str | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Compressor = Compression.none,
    sparse_as_dense: bool = False,
    gradient_predivide_factor: float = 1.0,
    op: int = ReduceOp.Average,
    num_groups: int = 0,
    groups: Any = None,
    *,
    backward_passes_per_step: int = 1,
    average_aggregated_gradients: bool = False,
    process_set: ProcessSet = global_process_set,
    scale_local_gradients: bool = True,
) -> Any:
    """Changes `optimizer` to apply the gradients of all ranks, and returns it.

    All gradients travel in one operation, so the name, the devices and the groups have no effect.
    """
    reduction = gradient_reduction(op, gradient_predivide_factor)
    return distribute(
        optimizer,
        Exchange(process_set, reduction, compression, sparse_as_dense),
        backward_passes_per_step,
        average_aggregated_gradients,
        scale_local_gradients,
    )


def PartialDistributedOptimizer(
    optimizer: Any,
    name: str | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Compressor = Compression.none,
    sparse_as_dense: bool = False,
    gradient_predivide_factor: float = 1.0,
    op: int = ReduceOp.Average,
    groups: Any = None,
    process_set: ProcessSet = global_process_set,
    local_layers: Any = None,
    scale_local_gradients: bool = True,
) -> Any:
    """Like `DistributedOptimizer`, but the gradients of `local_layers` stay on their rank."""
    local = trainable_weights_of(local_layers)
    DistributedOptimizer(
        optimizer,
        compression=compression,
        sparse_as_dense=sparse_as_dense,
        gradient_predivide_factor=gradient_predivide_factor,
        op=op,
        process_set=process_set,
        scale_local_gradients=scale_local_gradients,
    )
    for variable in local:
        optimizer.register_local_var(variable)
    return optimizer


def trainable_weights_of(local_layers: Any) -> list[Any]:
    layers = [local_layers] if isinstance(local_layers, keras.Layer) else list(local_layers or [])
    for layer in layers:
        if not isinstance(layer, keras.Layer):
            raise ValueError(f"local_layers takes Keras layers, not {layer!r}")
        if not layer.built:
            raise ValueError(f"the local layer {layer.name} has no weights yet; build it first")
    return [weight for layer in layers for weight in layer.trainable_weights]


def load_model(
    filepath: str | os.PathLike[str],
    custom_optimizers: Iterable[type] | None = None,
    custom_objects: Mapping[str, Any] | None = None,
    compression: Compressor = Compression.none,
    legacy_opts: bool = False,
) -> Any:
    """Loads a saved model, and makes its optimizer distributed. The optimizer keeps its state."""
    objects = {each.__name__: each for each in custom_optimizers or ()} | dict(custom_objects or {})
    model = keras.saving.load_model(filepath, objects)
    if getattr(model, "optimizer", None) is not None:
        passes = summed_passes(model.optimizer)
        DistributedOptimizer(
            model.optimizer, compression=compression, backward_passes_per_step=passes
        )
    return model
