"""Spells Python's values for the settings of `halay train` as a command line would."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

#: A list, such as `betas`, may be a sequence, and `set` may be a mapping. None means the default.
Setting: TypeAlias = (
    bool | float | str | os.PathLike[str] | Sequence[float | str] | Mapping[str, float | str] | None
)


def spelled_out(settings: Mapping[str, Setting]) -> dict[str, str]:
    return {name: _text_of(value) for name, value in settings.items() if value is not None}


def _text_of(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, Mapping):
        return ",".join(f"{key}={_text_of(item)}" for key, item in value.items())
    if isinstance(value, list | tuple | np.ndarray):
        return ",".join(map(_text_of, value))
    return str(value)
