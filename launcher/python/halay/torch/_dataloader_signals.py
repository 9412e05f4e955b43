"""Keeps DataLoader workers alive while their rank saves after a stop signal."""

import multiprocessing
from typing import Any

from torch.utils.data._utils import signal_handling

from halay import _native


def shield_from_stop_signals() -> None:
    """Makes each DataLoader worker ignore the stop signals that do not come from its rank.

    SLURM and mpirun signal all of a rank's processes, and a worker's death raises an error in the
    rank. This patches the function with which PyTorch installs a worker's handlers. A spawned
    worker gets the patch too, since it imports the script first. A worker still exits when its rank
    does.
    """
    module: Any = signal_handling
    install = module._set_worker_signal_handlers

    def install_and_shield() -> None:
        install()
        if parent := multiprocessing.parent_process():
            _native.obey_stop_signals_only_from(parent.pid or 0)

    module._set_worker_signal_handlers = install_and_shield
