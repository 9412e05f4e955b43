"""The C++ trainer and predictor. A model's weights pass as the bytes of a safetensors file.

Settings have the names of `halay train`'s flags, and their values are spelled as on a command line.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from halay._native import Session
from halay._samples import Packed

def settings() -> list[tuple[str, str]]:
    """Returns each setting's name and help."""

def is_built_in(model: str, /) -> bool: ...
def check_settings(settings: Mapping[str, str], /) -> None: ...
def train(
    session: Session,
    settings: Mapping[str, str],
    training: tuple[Packed, Packed],
    validation: tuple[Packed, Packed] | None,
    /,
) -> None:
    """Trains into the folder of the setting `out`. Collective."""

def read_weights(
    path: bytes, model: bytes, image: Sequence[int], settings: Mapping[str, str], /
) -> bytes:
    """Returns weights that describe themselves. `model` and `image` describe a foreign file."""

def write_weights(path: bytes, weights: bytes, /) -> None: ...
def schema_of(weights: bytes, /) -> str:
    """Returns how the model's data was read, as JSON."""

class Records:
    """Holds a run folder, and writes its records. `settings` and each `line` are JSON objects."""

    def __init__(
        self,
        folder: bytes,
        model: str,
        settings: str,
        step: int,
        last_step: int,
        batch: float,
        metric: str,
        hosts: Sequence[str],
        /,
    ) -> None: ...
    def write(self, line: str, /) -> None: ...
    def end(self, state: str, error: str, /) -> None: ...

class Predictor:
    def __init__(
        self, weights: bytes, settings: Mapping[str, str], gpu: int, last_layer: str | None, /
    ) -> None:
        """A `last_layer` of "" stands for the input of the last layer that has weights."""
    @property
    def output_shape(self) -> list[int]: ...
    def outputs(self, samples: Packed, /) -> NDArray[np.float32]:
        """Returns the outputs of all samples in one flat array."""
