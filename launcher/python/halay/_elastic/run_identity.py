"""Tells a run's own commits from those of another experiment in the same folder."""

import math
import os
from typing import Any

from halay._job_api import size


def run_identity(groups: list[dict[str, Any]]) -> dict[str, Any]:
    """Returns the rank count and the settings of the optimizers' parameter groups.

    Commits store the result, so it is plain data and its keys must not change.
    """
    settings = {
        (index, name): value for index, group in enumerate(groups) for name, value in group.items()
    }
    return {"ranks": size(), "settings": settings}


def is_restart() -> bool:
    """Returns whether `halay run` or SLURM has started this job again."""
    return any(os.environ.get(f"{name}_RESTART_COUNT", "0") != "0" for name in ("HALAY", "SLURM"))


def difference_between(earlier: dict[str, Any] | None, own: dict[str, Any]) -> str:
    """Describes a difference, as in "lr 0.1, not 0.01", or returns "" if this may be one run."""
    if earlier is None or is_restart():
        return ""
    ratio = own["ranks"] / earlier["ranks"]
    for key, value in own["settings"].items():
        before = earlier["settings"].get(key, value)
        # Scripts often scale the learning rate by the rank count, or by its square root.
        is_rate = key[1].endswith("lr")
        scales = is_rate and any(math.isclose(value, before * ratio**p) for p in (0.5, 1))
        if value != before and not scales:
            return f"{key[1]} {before}, not {value}"
    return ""
