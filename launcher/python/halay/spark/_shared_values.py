"""Makes Spark's broadcast values, files and accumulators work in a rank.

Spark sets them up only in the Python process of a task, and a rank is another process.
"""

import pickle
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
from pyspark import Broadcast, SparkContext, SparkFiles, accumulators


def pickled_broadcasts(context: SparkContext) -> dict[int, Broadcast[Any]]:
    """Returns, by id, the broadcasts that this thread has pickled since its last Spark job."""
    found: list[Any] = list(context._pickled_broadcast_vars)
    return {each._jbroadcast.id(): each for each in found}


@dataclass(frozen=True)
class SharedValues:
    """What a task hands to its rank."""

    broadcast_paths: dict[int, str]
    files_folder: str

    @classmethod
    def of_task(cls, broadcasts: dict[int, Broadcast[Any]], folder: Path) -> "SharedValues":
        paths = {number: getattr(each, "_path", "") for number, each in broadcasts.items()}
        # Under Spark's encryption, a task has the value but no file.
        for number in (number for number, path in paths.items() if not path):
            paths[number] = str(folder / f"broadcast{number}")
            Path(paths[number]).write_bytes(cloudpickle.dumps(broadcasts[number].value))
        return cls(paths, SparkFiles.getRootDirectory())

    def install(self) -> None:
        # The module that has the registry differs between Spark's versions.
        registry = sys.modules[Broadcast.__module__]._broadcastRegistry
        registry |= {number: Broadcast(path=path) for number, path in self.broadcast_paths.items()}
        SparkFiles._root_directory = self.files_folder
        SparkFiles._is_running_on_worker = True


def accumulated() -> bytes:
    """Returns what this rank has added to each accumulator."""
    terms = {number: each._value for number, each in accumulators._accumulatorRegistry.items()}
    content: bytes = cloudpickle.dumps(terms)
    return content


def add_accumulated(content: bytes) -> None:
    """Adds a rank's terms to the driver's accumulators."""
    for number, term in pickle.loads(content).items():
        accumulators._accumulatorRegistry[number].add(term)
