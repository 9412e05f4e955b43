"""Trains and predicts on Spark: as `pyspark.ml` stages, or by a function that runs on each rank."""

import importlib
from typing import TYPE_CHECKING, Any

from halay.spark._launches import RankError
from halay.spark._partition import Partition
from halay.spark._rank import get_available_devices
from halay.spark._run import run
from halay.spark._store import LocalStore, SparkBackend, Store

__all__ = [
    "HalayEstimator",
    "HalayModel",
    "ImageFeaturizer",
    "KerasEstimator",
    "KerasModel",
    "LocalStore",
    "Partition",
    "RankError",
    "SparkBackend",
    "Store",
    "TorchEstimator",
    "TorchModel",
    "get_available_devices",
    "run",
]

if TYPE_CHECKING:
    from halay.spark._featurizer import ImageFeaturizer
    from halay.spark._framework_stages import KerasEstimator, KerasModel, TorchEstimator, TorchModel
    from halay.spark._native_stages import HalayEstimator, HalayModel
else:

    def __getattr__(name: str) -> Any:
        # The stages are loaded on first use, since `run` needs neither Arrow nor the trainer.
        if name not in __all__:
            raise AttributeError(f"module 'halay.spark' has no attribute {name!r}")
        modules = {"Halay": "_native_stages", "Image": "_featurizer"}
        module = modules.get(name[:5], "_framework_stages")
        return getattr(importlib.import_module(f"halay.spark.{module}"), name)
