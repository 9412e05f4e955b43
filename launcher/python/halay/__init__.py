"""A Horovod-style distributed trainer.

`train` and `Model` run halay's own trainer on arrays. For a framework's models, import one of the
front ends: `halay.torch`, `halay.tensorflow`, `halay.keras`, `halay.numpy` or `halay.spark`.
`Recorder` lets any script write a run's records.
"""

import importlib
from typing import TYPE_CHECKING, Any

from halay import _cxx_runtime
from halay._launch import run

__all__ = ["Model", "Recorder", "run", "train"]

if TYPE_CHECKING:
    from halay._model import Model
    from halay._recorder import Recorder
    from halay._training import train
else:

    def __getattr__(name: str) -> Any:
        # The trainer's libraries are loaded on first use, since the front ends do not need them.
        if module := {"Model": "_model", "Recorder": "_recorder", "train": "_training"}.get(name):
            return getattr(importlib.import_module(f"halay.{module}"), name)
        raise AttributeError(f"module 'halay' has no attribute {name!r}")


_cxx_runtime.load_newest()
