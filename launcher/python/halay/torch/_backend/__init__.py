"""The back end "halay" of torch.distributed."""

import dataclasses
from typing import Any

import torch
import torch.distributed as dist

from halay._job import current_job, process
from halay._job_api import init
from halay._transfers import meet
from halay.torch._backend.group import HalayProcessGroup
from halay.torch._backend.launch import export_local_rank, export_rank_variables, wrap_rendezvous

_NAME = "halay"
_OLDEST_PYTORCH = "2.6"


def register() -> None:
    api: Any = dist
    if torch.__version__ < _OLDEST_PYTORCH:
        api.Backend.register_backend(_NAME, _refuse_old_pytorch)
    else:
        api.Backend.register_backend(_NAME, _create, extended_api=True, devices=["cpu", "cuda"])
    wrap_rendezvous(_NAME)
    export_local_rank()


def _refuse_old_pytorch(*_: object) -> None:
    raise RuntimeError(f"halay's back end needs PyTorch {_OLDEST_PYTORCH}, not {torch.__version__}")


def _create(options: Any, _: object) -> HalayProcessGroup:
    """Only the members of a new group call this."""
    init()
    job = current_job()
    ranks = list(options.global_ranks_in_group)
    if not ranks:
        if (options.group_rank, options.group_size) != (job.rank, len(job.hosts)):
            raise ValueError(
                f"init_process_group was given rank {options.group_rank} of {options.group_size}, "
                f"but this process is rank {job.rank} of {len(job.hosts)}: start the job with "
                f"`halay run -np {options.group_size}`, mpirun or `srun --mpi=pmix`"
            )
        export_rank_variables()
        ranks = list(range(options.group_size))
    elif ranks != sorted(ranks):
        raise ValueError(f"halay needs a group's ranks in ascending order, not {ranks}")

    settings = job.settings
    if options.timeout != dist.default_pg_timeout:
        timeout = options.timeout.total_seconds()
        warning = min(settings.warning_timeout, timeout / 2)
        settings = dataclasses.replace(settings, timeout=timeout, warning_timeout=warning)
    # MPI could not name a rank that never comes. A short timeout is meant for the collectives.
    meet(ranks, "new_group", max(settings.timeout, job.settings.timeout))
    group = process.subgroup([job.world_ranks[rank] for rank in ranks])
    # A destroyed group's channel can be freed once all of its ranks have left it.
    job.group_channels[:] = [each for each in job.group_channels if not each.has_ended()]
    job.group_channels.append(channel := job.channel_on(group, ranks, settings))
    number = job.group_counts[tuple(ranks)] = job.group_counts.get(tuple(ranks), 0) + 1
    return HalayProcessGroup(channel, ranks.index(job.rank), ranks, number, settings.timeout)
