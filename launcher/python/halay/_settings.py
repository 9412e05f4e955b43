"""The settings that environment variables give."""

import math
import os
from dataclasses import dataclass

_SUPPORTED = {
    "HOROVOD_FUSION_THRESHOLD",
    "HOROVOD_LOG_LEVEL",
    "HOROVOD_STALL_CHECK_DISABLE",
    "HOROVOD_STALL_CHECK_TIME_SECONDS",
    "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS",
    "HOROVOD_TIMELINE",
}
#: `halay run --as-horovod` sets these for scripts to read.
_RANK_NUMBERS = {f"HOROVOD_{of}{name}" for of in ("", "LOCAL_") for name in ("RANK", "SIZE")}
_A_YEAR = 365 * 86400.0


@dataclass(frozen=True)
class Settings:
    # An operation fails when it has waited this many seconds for the other ranks.
    timeout: float
    # A warning is logged when an operation has waited this many seconds.
    warning_timeout: float
    # The job ends when a rank has not answered at all for this many seconds.
    silence_timeout: float
    bucket_bytes: int | None
    timeline: str | None
    #: The HOROVOD_* variables that are set but have no effect, for a warning.
    ignored_variables: list[str]


def _number(name: str) -> float | None:
    text = os.environ.get(name, "").strip()
    if not text:
        return None
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be a number, 0 or more, not {text!r}")
    return value


def read_settings() -> Settings:
    timeout = _number("HALAY_TIMEOUT")
    if timeout is None:
        timeout = _number("HOROVOD_STALL_SHUTDOWN_TIME_SECONDS")
    timeout = 1800.0 if timeout is None else min(timeout or _A_YEAR, _A_YEAR)
    silence_timeout = min(timeout, 300.0)
    warning_timeout = min(
        _number("HOROVOD_STALL_CHECK_TIME_SECONDS") or min(60.0, timeout / 2), _A_YEAR
    )
    if os.environ.get("HOROVOD_STALL_CHECK_DISABLE", "0") not in ("", "0"):
        timeout = warning_timeout = _A_YEAR
    quiet = os.environ.get("HOROVOD_LOG_LEVEL", "").lower() in ("error", "fatal")
    threshold = _number("HOROVOD_FUSION_THRESHOLD")
    timeline = os.environ.get("HOROVOD_TIMELINE", "")
    given = {name for name in os.environ if name.startswith("HOROVOD_")}
    ignored_variables = given - _SUPPORTED - _RANK_NUMBERS
    return Settings(
        timeout=timeout,
        warning_timeout=_A_YEAR if quiet else warning_timeout,
        silence_timeout=silence_timeout,
        bucket_bytes=None if threshold is None else int(threshold),
        timeline=None if timeline in ("", "DYNAMIC") else timeline,
        ignored_variables=[] if quiet else sorted(ignored_variables),
    )
