"""Chooses the C++ runtime of the process, which can have only one."""

import ctypes
import re
import sys
from pathlib import Path


def _version_of(file_name: str) -> list[int]:
    return list(map(int, re.findall(r"\.(\d+)", file_name)))


def load_newest() -> None:
    """Loads a conda environment's runtime, unless it is older than the one halay was built with.

    The native module would otherwise load the system's. That may be too old for a framework from
    conda, which would then fail if it were imported after halay.
    """
    runtime = Path(sys.base_prefix, "lib", "libstdc++.so.6")
    if not Path(sys.base_prefix, "conda-meta").exists() or not runtime.exists():
        return
    built_with = Path(__file__).with_name("cxx-runtime.txt").read_text()
    if _version_of(runtime.resolve().name) >= _version_of(built_with):
        # By its bare name, the library is not loaded again if the process has one already.
        ctypes.CDLL(runtime.name)
