"""Makes an import of one of Horovod's modules give halay's."""

import importlib
import importlib.abc
import importlib.machinery
import sys
from types import ModuleType
from typing import Any

_SAME_NAMES = (
    "keras",
    "keras.callbacks",
    "keras.elastic",
    "spark",
    "tensorflow",
    "tensorflow.elastic",
    "tensorflow.keras",
    "tensorflow.keras.callbacks",
    "tensorflow.keras.elastic",
    "torch",
    "torch.elastic",
)
_PARTS_OF_A_FRONT_END = ("compression", "functions", "mpi_ops", "sync_batch_norm")
_PARTS_OF_SPARK = (
    *("common", "common.backend", "common.store", "task"),
    *("keras", "keras.estimator", "torch", "torch.estimator"),
)
#: Each of Horovod's modules maps to the module of halay that has its public names.
_MODULES = {name: f"halay.{name}" for name in _SAME_NAMES} | {
    f"{front_end}.{part}": f"halay.{front_end}"
    for front_end in ("tensorflow", "torch")
    for part in _PARTS_OF_A_FRONT_END
}
_MODULES |= {f"spark.{part}": "halay.spark" for part in _PARTS_OF_SPARK}
_MODULES |= {
    "common": "halay._elastic",  # Any package will do, since only its submodules have names.
    "common.elastic": "halay._elastic.state",
    "common.exceptions": __name__,
    "common.process_sets": "halay._common_names",
    "runner": "halay._launch",
    "torch.elastic.sampler": "halay.torch.elastic",
    "torch.elastic.state": "halay.torch.elastic",
    "torch.optimizer": "halay.torch",
}


class HostsUpdatedInterrupt(RuntimeError):
    """halay never raises this, since a change of hosts restarts the script."""


def __getattr__(name: str) -> Any:
    # The native module is loaded late, so that the script can load its framework first.
    if name == "HorovodInternalError":
        return importlib.import_module("halay._native").HorovodInternalError
    raise AttributeError(name)


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Stores halay's own module under Horovod's name, so that no module is loaded twice."""

    def find_spec(self, fullname: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        top, rest = fullname.partition(".")[::2]
        if top != "horovod" or not rest:
            return None
        if rest not in _MODULES:
            raise ModuleNotFoundError(f"halay has no counterpart of {fullname}", name=fullname)
        return importlib.machinery.ModuleSpec(fullname, self)

    def exec_module(self, module: ModuleType) -> None:
        own = _MODULES[module.__name__.removeprefix("horovod.")]
        sys.modules[module.__name__] = importlib.import_module(own)


def install() -> None:
    sys.meta_path.insert(0, _Finder())
