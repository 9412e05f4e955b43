"""`halay run --as-horovod` puts this package first on PYTHONPATH, in place of Horovod's."""

from halay import _as_horovod
from halay._launch import run

__all__ = ["run"]
#: Scripts compare this with the release that added what they need.
__version__ = "0.28.1"

_as_horovod.install()
