"""Keeping DataLoader workers alive while their rank saves."""

import multiprocessing
from typing import Any

from torch.utils.data._utils import signal_handling

from halay import _native


def shield_from_stop_signals() -> None:
    """SLURM and mpirun signal all of a rank's processes, and a worker's death would raise in it.

    A worker installs its handlers through this function of PyTorch's, also a spawned one, which
    imports the script first. It still obeys its rank's SIGTERM, and ends when its rank does.
    """
    module: Any = signal_handling
    install = module._set_worker_signal_handlers

    def install_and_shield() -> None:
        install()
        if parent := multiprocessing.parent_process():
            _native.obey_stop_signals_only_from(parent.pid or 0)

    module._set_worker_signal_handlers = install_and_shield
