"""This process's state in the job, from `init` until the process exits."""

import atexit
import contextlib
import itertools
import os
import signal
import sys
import threading
from pathlib import Path

from halay import _native
from halay._process_set import (
    NOT_INITIALIZED,
    Membership,
    ProcessSet,
    global_process_set,
    registered,
)
from halay._settings import Settings
from halay._timeline import Timeline
from halay._worker_detector import RankInfo, worker_detector


def _subgroup(group: _native.Group, ranks: list[int]) -> _native.Group | None:
    """Returns the group of `ranks`, or None on a rank outside them. Collective over `group`."""
    if group.rank not in ranks:
        return group.split(-1, 0)
    return group.split(ranks[0], ranks.index(group.rank))


def check_ranks(ranks: list[int], size: int) -> None:
    if not ranks or len(set(ranks)) < len(ranks) or not all(0 <= rank < size for rank in ranks):
        raise ValueError(f"expected one or more distinct ranks from 0 to {size - 1}, not {ranks}")


class Job:
    """The ranks and process sets that exist between an `init` and the next `shutdown`."""

    def __init__(self, world: _native.Group, world_ranks: list[int], settings: Settings) -> None:
        group = _subgroup(world, world_ranks)
        if group is None:
            raise ValueError(f"rank {world.rank} is not among init's ranks {world_ranks}")
        self.group = group
        self.world_ranks = world_ranks
        self.settings = settings
        self.rank = group.rank
        self.hosts = [group.host_of(rank) for rank in range(group.size)]
        self.local_rank = self.hosts[: self.rank].count(self.hosts[self.rank])
        self.process_sets = registered
        self.timeline: Timeline | None = None
        #: The channels of torch.distributed's groups, which are not process sets.
        self.group_channels: list[_native.Channel] = []
        #: How many of those groups each list of ranks has made.
        self.group_counts: dict[tuple[int, ...], int] = {}

    def open_channel(self, ranks: list[int]) -> _native.Channel | None:
        """Returns a channel among `ranks`, or None outside them. All ranks of the job call it."""
        part = _subgroup(self.group, ranks)
        return None if part is None else self.channel_on(part, ranks, self.settings)

    def channel_on(
        self, part: _native.Group, ranks: list[int], settings: Settings
    ) -> _native.Channel:
        names = [f"rank {rank} on {self.hosts[rank]}" for rank in ranks]
        limits = settings.timeout, settings.warning_timeout, settings.silence_timeout
        return _native.Channel(part, names, *limits, self.local_rank)

    def register(self, process_set: ProcessSet, ranks: list[int]) -> None:
        """Gives the process set its id and its channel. All ranks of the job call it."""
        if channel := self.open_channel(ranks):
            process_set._membership = Membership(channel, ranks.index(self.rank), ranks)
        process_set.ranks = ranks
        number = next(free for free in itertools.count() if free not in self.process_sets)
        process_set.process_set_id = number
        self.process_sets[number] = process_set

    def release(self, numbers: list[int]) -> None:
        """Unregisters the process sets with these ids, once all their members have left them."""
        leaving = [self.process_sets[number] for number in numbers]
        leaves = [each._membership.channel.leave() for each in leaving if each._membership]
        failures = [leave.wait().failure for leave in leaves]
        for number, process_set in zip(numbers, leaving, strict=True):
            process_set._membership = process_set.process_set_id = None
            del self.process_sets[number]
        for failure in filter(None, failures):
            raise _native.HorovodInternalError(failure)

    def stop_timeline(self) -> None:
        if self.timeline:
            self.timeline.close()
        self.timeline = None


def _limit_pytorchs_threads(threads: int) -> None:
    """PyTorch chose its thread count before this rank was bound to its share of the cores."""
    torch = sys.modules.get("torch")
    if torch is None or "OMP_NUM_THREADS" in os.environ:
        return
    # If OpenMP binds its threads, PyTorch has seen only one core, so its count is too low.
    openmp_binds = any(name in os.environ for name in ("OMP_PROC_BIND", "OMP_PLACES"))
    torch.set_num_threads(threads if openmp_binds else min(threads, torch.get_num_threads()))


def _interrupt_on_stop_request() -> None:
    """`halay run` forwards Ctrl-C as SIGUSR1, which by default kills a script without a message."""

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # `halay run` repeats the signal.
        _native.report_interrupt()
        raise KeyboardInterrupt

    is_free = signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL
    is_main = threading.current_thread() is threading.main_thread()
    if "HALAY_JOB_ID" in os.environ and is_free and is_main:
        signal.signal(signal.SIGUSR1, interrupt)


class Process:
    """Owns the MPI session, which outlives `shutdown` because MPI can start only once."""

    def __init__(self) -> None:
        self.job: Job | None = None
        #: The files, followed by their folders, to remove once all ranks have exited with 0.
        self.paths_to_remove: list[Path] = []
        #: Sends and receives between two ranks. A process that is alone has none.
        self.mailbox: _native.Mailbox | None = None
        self._session: _native.Session | None = None
        #: After `shutdown`, the ranks wait for each other on this channel until the next `init` or
        #: their exit. That wait has no deadline as long as all ranks are alive.
        self._idle_channel: _native.Channel | None = None
        self._pid = 0

    @property
    def has_started_mpi(self) -> bool:
        return self._session is not None

    @property
    def session(self) -> _native.Session:
        assert self._session
        return self._session

    def begin(self, world_ranks: list[int] | None, settings: Settings) -> Job:
        if self._session is None:
            # Starting MPI on a busy host can take some seconds.
            self._session = _native.Session(max(settings.timeout, 30))
            self._pid = os.getpid()
            _native.keep_for_ever(self._session)
            atexit.register(self._exit)
            _limit_pytorchs_threads(self._session.place())
            _interrupt_on_stop_request()
            self._open_mailbox(self._session.world, settings)
        self._leave_idle_channel()
        world = self._session.world
        world_ranks = world_ranks or list(range(world.size))
        check_ranks(world_ranks, world.size)
        self.job = Job(world, world_ranks, settings)
        self.job.register(global_process_set, list(range(len(world_ranks))))
        job = self.job
        local_size = job.hosts.count(job.hosts[job.rank])
        worker_detector.publish(RankInfo(job.rank, len(job.hosts), job.local_rank, local_size))
        return job

    def _open_mailbox(self, world: _native.Group, settings: Settings) -> None:
        if world.size > 1:
            names = [f"rank {rank} on {world.host_of(rank)}" for rank in range(world.size)]
            self.mailbox = _native.Mailbox(names, settings.silence_timeout)
            _native.keep_for_ever(self.mailbox)

    def subgroup(self, world_ranks: list[int]) -> _native.Group:
        """Returns a group of these ranks. Only they call it."""
        return self.session.subgroup(world_ranks)

    def end(self) -> None:
        job = self.job
        if job is None or worker_detector.parent_rank:
            return
        job.stop_timeline()
        leaves = [channel.leave() for channel in job.group_channels]
        job.release(list(job.process_sets))
        for leave in leaves:
            leave.wait()
        self.job = None
        # A script that uses mpi4py may finalize MPI next, and no channel may be open then.
        if "mpi4py.MPI" not in sys.modules:
            self._idle_channel = job.open_channel(list(range(len(job.hosts))))

    def _leave_idle_channel(self) -> None:
        if self._idle_channel and (failure := self._idle_channel.leave().wait().failure):
            raise _native.HorovodInternalError(failure)
        self._idle_channel = None

    def _exit(self) -> None:
        sets = self.job.process_sets.values() if self.job else []
        channels = [each._membership.channel for each in sets if each._membership]
        channels += self.job.group_channels if self.job else []
        channels += [self._idle_channel] if self._idle_channel else []
        # A channel's destructor would wait for the other ranks.
        _native.keep_for_ever([self.job, channels])
        if os.getpid() != self._pid or self._session is None:
            return
        if self.job:
            self.job.stop_timeline()
        if self.mailbox:
            self.mailbox.leave()
        # An interactive prompt and pytest also set sys.last_value, for exceptions that they
        # survive.
        error = None if hasattr(sys, "ps1") or "pytest" in sys.modules else _uncaught()
        mpi4py = sys.modules.get("mpi4py.MPI")
        if mpi4py is None and not isinstance(error, KeyboardInterrupt):
            silence_timeout = self.job.settings.silence_timeout if self.job else 0.0
            group = self.job.group if self.job else None
            paths_to_remove = list(map(str, self.paths_to_remove))
            _native.close_at_exit(self._session, channels, group, silence_timeout, paths_to_remove)
        elif not isinstance(error, Exception) and not (mpi4py and mpi4py.Is_finalized()):
            # These two cases cannot wait for the exit status. mpi4py finalizes MPI before the
            # status is known. After an interrupt, Python exits by a signal, and the launcher would
            # then kill ranks that are still handling their own interrupt.
            self.end()
            self._leave_idle_channel()
            self._session.close()
            for path in self.paths_to_remove if error is None else ():
                with contextlib.suppress(OSError):
                    path.rmdir() if path.is_dir() else path.unlink()


def _uncaught() -> BaseException | None:
    return getattr(sys, "last_value", None)


process = Process()


def current_job() -> Job:
    if process.job is None:
        worker_detector.require_rank()
    if process.job is None:
        raise ValueError(NOT_INITIALIZED)
    return process.job
