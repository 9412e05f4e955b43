"""The public functions that start, configure, query and end the job."""

import collections
import os
from collections.abc import Sequence
from typing import Any

from halay import _native
from halay._job import check_ranks, current_job, process
from halay._objects import allgather_object
from halay._process_set import ProcessSet, global_process_set, is_mpi_comm, world_ranks_of
from halay._settings import read_settings
from halay._timeline import Timeline
from halay._worker_detector import worker_detector


def init(
    comm: Sequence[int] | Any = None, process_sets: Sequence[ProcessSet] | str | None = None
) -> None:
    """Joins the job that mpirun, srun or `halay run` started. Without one, the job has one rank.

    Every process must call it. `comm` divides the processes into separate jobs: each passes the
    list of ranks, or the mpi4py communicator, that it belongs to. Process sets can always be added
    later, so `process_sets="dynamic"` changes nothing.
    """
    if process.job or worker_detector.is_worker():
        return
    if isinstance(process_sets, str) and process_sets.lower() != "dynamic":
        raise ValueError(
            f'process_sets takes a list of ProcessSets or "dynamic", not {process_sets!r}'
        )
    settings = read_settings()
    is_first = not process.has_started_mpi
    job = process.begin(world_ranks_of(comm) if is_mpi_comm(comm) else list(comm or []), settings)
    global_process_set.mpi_comm = comm if is_mpi_comm(comm) else None
    if job.rank == 0 and is_first and settings.ignored_variables:
        _native.warn(
            f"these variables have no effect on halay: {', '.join(settings.ignored_variables)}"
        )
    for process_set in () if isinstance(process_sets, str) else process_sets or ():
        if process_set is not global_process_set:
            _register(process_set, may_repeat=True)
    if settings.timeline:
        start_timeline(settings.timeline)


def shutdown() -> None:
    """Leaves the job, and returns when all ranks have left. `init` may then be called again."""
    process.end()


def is_initialized() -> bool:
    return process.job is not None or worker_detector.parent_rank is not None


def rank() -> int:
    return (worker_detector.parent_rank or current_job()).rank


def size() -> int:
    return (
        worker_detector.parent_rank.size
        if worker_detector.parent_rank
        else len(current_job().hosts)
    )


def local_rank() -> int:
    """Returns this rank's index among the ranks on its host."""
    return (worker_detector.parent_rank or current_job()).local_rank


def local_size() -> int:
    if worker_detector.parent_rank:
        return worker_detector.parent_rank.local_size
    job = current_job()
    return job.hosts.count(job.hosts[job.rank])


def _peers_across_hosts() -> list[int]:
    job = current_job()
    by_host = collections.defaultdict(list)
    for peer, host in enumerate(job.hosts):
        by_host[host].append(peer)
    return sorted(
        ranks[job.local_rank] for ranks in by_host.values() if len(ranks) > job.local_rank
    )


def cross_rank() -> int:
    """Returns this rank's index among the ranks that have the same local rank."""
    return _peers_across_hosts().index(rank())


def cross_size() -> int:
    return len(_peers_across_hosts())


def is_homogeneous() -> bool:
    """Returns whether every host has the same number of ranks."""
    return len(set(collections.Counter(current_job().hosts).values())) == 1


def add_process_set(process_set: ProcessSet | Sequence[int]) -> ProcessSet:
    """Registers a process set, and returns it. All ranks of the job must call it."""
    if not isinstance(process_set, ProcessSet):
        process_set = ProcessSet(process_set)
    _register(process_set, may_repeat=False)
    return process_set


def _register(process_set: ProcessSet, may_repeat: bool) -> None:
    job = current_job()
    if process_set.process_set_id is not None:
        raise ValueError(f"{process_set} is registered already")
    if process_set.mpi_comm is None:
        ranks = process_set.ranks or []
        _require_same("add_process_set", ranks)
        parts = [ranks]
    else:
        # After an MPI split, each subgroup of ranks passes its own communicator, or a null one.
        members = world_ranks_of(process_set.mpi_comm) if process_set.mpi_comm else []
        ranks = sorted(map(job.world_ranks.index, members))
        given = allgather_object(ranks, "add_process_set")
        parts = [list(part) for part in sorted(set(map(tuple, given))) if part]
        ranks = ranks or parts[0]
    for part in parts:
        check_ranks(part, size())
        if not may_repeat and any(known.ranks == part for known in job.process_sets.values()):
            raise ValueError(f"there is a process set of ranks {part} already")
    for part in parts:
        job.register(process_set if part == ranks else ProcessSet(part), part)


def remove_process_set(process_set: ProcessSet) -> bool:
    """Removes a process set. All ranks of the job must call it.

    Returns False, and does nothing, for the global set and for a set that is not registered.
    """
    job = current_job()
    if not process_set.process_set_id:
        return False
    _require_same("remove_process_set", process_set.ranks)
    job.release([process_set.process_set_id])
    return True


def _require_same(call: str, ranks: list[int] | None) -> None:
    for peer, given in enumerate(lists := allgather_object(ranks, call)):
        if given != lists[0]:
            raise _native.HorovodInternalError(
                f"ranks disagree on {call}: rank 0 has {lists[0]}, but rank {peer} has {given}"
            )


def start_timeline(file_path: str | os.PathLike[str], mark_cycles: bool = False) -> None:
    """Makes rank 0 write a trace of its operations. halay ignores `mark_cycles`."""
    job = current_job()
    job.stop_timeline()
    if job.rank == 0:
        job.timeline = Timeline(file_path)


def stop_timeline() -> None:
    current_job().stop_timeline()


def _always(verbose: bool = False) -> bool:
    return True


def _never(verbose: bool = False) -> bool:
    return False


def nccl_built(verbose: bool = False) -> int:
    """Returns NCCL's version as a number, such as 22809, or 0 for a build without NCCL."""
    return _native.nccl_version


def cuda_built(verbose: bool = False) -> bool:
    return _native.cuda_built


mpi_built = mpi_enabled = mpi_threads_supported = _always
gloo_built = gloo_enabled = ddl_built = ccl_built = rocm_built = _never
