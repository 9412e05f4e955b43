"""A Horovod-style distributed trainer.

Import one of its front ends: `halay.torch`, `halay.tensorflow`, `halay.keras`, `halay.numpy` or
`halay.spark`.
"""

from halay import _cxx_runtime
from halay._launch import run

__all__ = ["run"]

_cxx_runtime.load_newest()
