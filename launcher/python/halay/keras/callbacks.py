"""The callbacks of Horovod's Keras modules."""

import os
from typing import Any

import keras
import numpy as np

from halay._job_api import rank
from halay._objects import allgather_object
from halay._process_set import global_process_set
from halay.keras._broadcast_callback import BroadcastGlobalVariablesCallback
from halay.keras._distributed import reducer_of
from halay.keras._rate_callbacks import LearningRateScheduleCallback, LearningRateWarmupCallback

__all__ = [
    "BestModelCheckpoint",
    "BroadcastGlobalVariablesCallback",
    "LearningRateScheduleCallback",
    "LearningRateWarmupCallback",
    "MetricAverageCallback",
]


class MetricAverageCallback(keras.callbacks.Callback):
    """Averages an epoch's metrics over the ranks that have them. Later callbacks see the means.

    It covers the optimizer's process set. `device` has no effect.
    """

    def __init__(self, device: str = "") -> None:
        super().__init__()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        reducer = reducer_of(getattr(self.model, "optimizer", None))
        process_set = reducer.exchange.process_set if reducer else global_process_set
        if logs is None or process_set.included() is False:
            return
        own = {
            name: value if isinstance(value, float) else keras.ops.convert_to_numpy(value)
            for name, value in logs.items()
            if isinstance(value, int | float | np.number | np.ndarray) or keras.ops.is_tensor(value)
        }
        given = allgather_object(own, "metrics", process_set)
        for name in dict.fromkeys(name for each in given for name in each):
            mean = np.mean([each[name] for each in given if name in each], axis=0, dtype=float)
            logs[name] = float(mean) if mean.ndim == 0 else mean


class BestModelCheckpoint(keras.callbacks.ModelCheckpoint):
    """Makes rank 0 save the best model. Give `filepath`, or set that attribute before `fit`."""

    def __init__(
        self,
        monitor: str = "val_loss",
        verbose: int = 0,
        save_weights_only: bool = False,
        mode: str = "auto",
        save_freq: str | int = "epoch",
        *,
        filepath: str | os.PathLike[str] | None = None,
    ) -> None:
        # Keras checks a path's ending at once, so a missing path needs a stand-in.
        checked = filepath or ("best.weights.h5" if save_weights_only else "best.keras")
        super().__init__(checked, monitor, verbose, True, save_weights_only, mode, save_freq)
        self.filepath = filepath and os.fspath(filepath)

    def on_train_begin(self, logs: Any = None) -> None:
        if not self.filepath:
            raise ValueError("BestModelCheckpoint needs a filepath")
        super().on_train_begin(logs)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if rank() == 0:
            super().on_train_batch_end(batch, logs)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if rank() == 0:
            super().on_epoch_end(epoch, logs)
