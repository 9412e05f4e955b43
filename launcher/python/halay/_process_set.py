"""Process sets, which are subsets of the job's ranks."""

import collections
import itertools
import operator
from collections.abc import Iterable
from typing import Any

from halay import _native
from halay._worker_detector import worker_detector

NOT_INITIALIZED = "halay has not been initialized; use hvd.init()"


def world_ranks_of(comm: Any) -> list[int]:
    """Returns the MPI_COMM_WORLD ranks of an mpi4py communicator's members, in its rank order."""
    from mpi4py import MPI

    ranks = list(range(comm.Get_size()))
    return list(MPI.Group.Translate_ranks(comm.Get_group(), ranks, MPI.COMM_WORLD.Get_group()))


def is_mpi_comm(value: object) -> bool:
    return hasattr(value, "Get_group")


class Membership:
    """This rank's channel to a process set that it belongs to, and its rank within that set."""

    def __init__(self, channel: _native.Channel, rank: int, ranks: list[int]) -> None:
        self.channel = channel
        self.rank = rank
        self.ranks = ranks
        self.size = len(ranks)
        #: halay.torch stores here the Coordinator of the optimizers that use this set.
        self.coordinator: Any = None
        self._unnamed: dict[str, itertools.count[int]] = collections.defaultdict(itertools.count)

    def name(self, kind: str, given: str | None) -> str:
        """Returns the name by which the ranks match an operation. Unnamed ones are numbered."""
        return f"{kind}.{f'noname.{next(self._unnamed[kind])}' if given is None else given}"

    def is_numbered(self, name: str) -> bool:
        """Returns whether `name` is that of an unnamed operation, or of its gradient."""
        return ".noname." in name

    def restart_names(self) -> None:
        self._unnamed.clear()


class ProcessSet:
    """A subset of the ranks, given as a list or as an mpi4py communicator.

    It can be used once `init(process_sets=...)` or `add_process_set` has registered it.
    """

    def __init__(self, ranks_or_comm: Iterable[int] | Any) -> None:
        self.process_set_id: int | None = None
        self.ranks: list[int] | None = None
        self.mpi_comm: Any = None
        if is_mpi_comm(ranks_or_comm):
            self.mpi_comm = ranks_or_comm
        else:
            try:
                self.ranks = sorted(map(operator.index, ranks_or_comm))
            except TypeError:
                raise ValueError("a ProcessSet takes ranks or an mpi4py communicator") from None
        self._membership: Membership | None = None

    def size(self) -> int | None:
        """Returns the number of ranks in the set, or None before registration."""
        return None if self.process_set_id is None else len(self.ranks or [])

    def rank(self) -> int | None:
        """Returns this process's rank in the set: -1 for a non-member, None before registration."""
        if self.process_set_id is None:
            return None
        return self._membership.rank if self._membership else -1

    def included(self) -> bool | None:
        """Returns whether this process is a member, or None before registration."""
        return None if self.process_set_id is None else self._membership is not None

    def __repr__(self) -> str:
        return (
            f"ProcessSet(process_set_id={self.process_set_id}, ranks={self.ranks}, "
            f"mpi_comm={self.mpi_comm})"
        )

    def __deepcopy__(self, memo: object) -> "ProcessSet":
        return self

    def __reduce__(self) -> str | tuple[Any, ...]:
        return "global_process_set" if self is global_process_set else (_unpickled, (self.ranks,))


def _unpickled(ranks: list[int]) -> ProcessSet:
    """Returns the registered set of these ranks, or else a new set that is not registered."""
    return next((each for each in registered.values() if each.ranks == ranks), ProcessSet(ranks))


#: The registered process sets, keyed by `process_set_id`.
registered: dict[int, ProcessSet] = {}
global_process_set = ProcessSet([])


def membership_in(process_set: ProcessSet) -> Membership:
    worker_detector.require_rank()
    if process_set._membership is not None:
        return process_set._membership
    if global_process_set._membership is None:
        raise ValueError(NOT_INITIALIZED)
    if process_set.process_set_id is None:
        raise ValueError(f"{process_set} is not registered; use hvd.add_process_set()")
    raise ValueError(f"rank {global_process_set.rank()} is not in {process_set}")
