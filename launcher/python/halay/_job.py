"""This process's place in the job, from `init` to its exit."""

import atexit
import itertools
import os
import sys
from collections.abc import Callable

from halay import _native
from halay._process_set import NOT_INITIALIZED, Membership, ProcessSet, global_process_set
from halay._settings import Settings
from halay._timeline import Timeline


def _part_of(group: _native.Group, ranks: list[int]) -> _native.Group | None:
    if group.rank not in ranks:
        return group.split(-1, 0)
    return group.split(ranks[0], ranks.index(group.rank))


def check_ranks(ranks: list[int], size: int) -> None:
    if not ranks or len(set(ranks)) < len(ranks) or not all(0 <= rank < size for rank in ranks):
        raise ValueError(f"{ranks} must be different ranks from 0 to {size - 1}, at least one")


class Job:
    """The ranks that `init` has brought together."""

    def __init__(self, world: _native.Group, world_ranks: list[int], settings: Settings) -> None:
        group = _part_of(world, world_ranks)
        if group is None:
            raise ValueError(f"rank {world.rank} is not among init's ranks {world_ranks}")
        self._group = group
        self.world_ranks = world_ranks
        self.settings = settings
        self.rank = group.rank
        self.hosts = [group.host_of(rank) for rank in range(group.size)]
        self.local_rank = self.hosts[: self.rank].count(self.hosts[self.rank])
        self.process_sets: dict[int, ProcessSet] = {}
        self.timeline: Timeline | None = None

    def open_channel(self, ranks: list[int]) -> _native.Channel | None:
        """Collective over the whole job."""
        part = _part_of(self._group, ranks)
        if part is None:
            return None
        names = [f"rank {rank} on {self.hosts[rank]}" for rank in ranks]
        limits = self.settings.timeout, self.settings.warning, self.settings.silence
        return _native.Channel(part, names, *limits, self.local_rank)

    def register(self, process_set: ProcessSet, ranks: list[int]) -> None:
        """Collective over the whole job."""
        if channel := self.open_channel(ranks):
            process_set._membership = Membership(channel, ranks.index(self.rank), ranks)
        process_set.ranks = ranks
        number = next(free for free in itertools.count() if free not in self.process_sets)
        process_set.process_set_id = number
        self.process_sets[number] = process_set

    def release(self, numbers: list[int]) -> None:
        """Returns when all members of these sets have left them."""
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


class Process:
    """MPI starts once, and so outlives `shutdown`."""

    def __init__(self) -> None:
        self.job: Job | None = None
        #: Called once all ranks have come to an orderly end.
        self.epilogues: list[Callable[[], None]] = []
        self._session: _native.Session | None = None
        #: Between jobs: where ranks wait for each other without a deadline, as long as all live.
        self._lobby: _native.Channel | None = None
        self._id = 0

    @property
    def has_begun(self) -> bool:
        return self._session is not None

    def begin(self, world_ranks: list[int] | None, settings: Settings) -> Job:
        if self._session is None:
            # Starting MPI on a busy host can take some seconds.
            self._session = _native.Session(max(settings.timeout, 30))
            self._id = os.getpid()
            _native.keep_for_ever(self._session)
            atexit.register(self._exit)
        self._leave_lobby()
        world = self._session.world
        world_ranks = world_ranks or list(range(world.size))
        check_ranks(world_ranks, world.size)
        self.job = Job(world, world_ranks, settings)
        self.job.register(global_process_set, list(range(len(world_ranks))))
        return self.job

    def end(self, for_good: bool = False) -> None:
        job = self.job
        if job is None:
            return
        job.stop_timeline()
        job.release(list(job.process_sets))
        self.job = None
        # A script that uses mpi4py may end MPI next, and then nothing must be using it.
        if not for_good and "mpi4py.MPI" not in sys.modules:
            self._lobby = job.open_channel(list(range(len(job.hosts))))

    def _leave_lobby(self) -> None:
        if self._lobby and (failure := self._lobby.leave().wait().failure):
            raise _native.HorovodInternalError(failure)
        self._lobby = None

    def _exit(self) -> None:
        # After an uncaught exception it does not wait: the launcher then ends the other ranks.
        # A prompt and pytest leave the same trace of one, but go on.
        crashed = hasattr(sys, "last_value") and not (
            hasattr(sys, "ps1") or "pytest" in sys.modules
        )
        mpi4py = sys.modules.get("mpi4py.MPI")
        has_ended = mpi4py is not None and mpi4py.Is_finalized()
        try:
            if os.getpid() == self._id and not crashed and not has_ended and self._session:
                self.end(for_good=True)
                self._leave_lobby()
                self._session.close()
                for epilogue in self.epilogues:
                    epilogue()
        finally:
            # Their destructors would wait for the other ranks.
            sets = self.job.process_sets.values() if self.job else []
            _native.keep_for_ever([self.job, self._lobby, *(each._membership for each in sets)])


process = Process()


def current_job() -> Job:
    if process.job is None:
        raise ValueError(NOT_INITIALIZED)
    return process.job
