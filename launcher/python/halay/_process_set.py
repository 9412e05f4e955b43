"""Subsets of the ranks."""

import collections
import itertools
import operator
from collections.abc import Iterable
from typing import Any

from halay import _native
from halay._worker_detector import worker_detector

NOT_INITIALIZED = "halay has not been initialized; use hvd.init()"


def world_ranks_of(comm: Any) -> list[int]:
    """The ranks of an mpi4py communicator in MPI_COMM_WORLD, in its own order."""
    from mpi4py import MPI

    ranks = list(range(comm.Get_size()))
    return list(MPI.Group.Translate_ranks(comm.Get_group(), ranks, MPI.COMM_WORLD.Get_group()))


def is_mpi_comm(value: object) -> bool:
    return hasattr(value, "Get_group")


class Membership:
    """This rank's part in a process set."""

    def __init__(self, channel: _native.Channel, rank: int, ranks: list[int]) -> None:
        self.channel = channel
        self.rank = rank
        self.ranks = ranks
        self.size = len(ranks)
        #: What halay.torch keeps for this set's optimizers.
        self.coordinator: Any = None
        self._unnamed: dict[str, itertools.count[int]] = collections.defaultdict(itertools.count)

    def name(self, kind: str, given: str | None) -> str:
        return f"{kind}.{f'noname.{next(self._unnamed[kind])}' if given is None else given}"

    def restart_names(self) -> None:
        self._unnamed.clear()


class ProcessSet:
    """Some ranks, from a list or an mpi4py communicator.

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
        """None until it is registered."""
        return None if self.process_set_id is None else len(self.ranks or [])

    def rank(self) -> int | None:
        """This process's rank within it: -1 if it is no member, None until it is registered."""
        if self.process_set_id is None:
            return None
        return self._membership.rank if self._membership else -1

    def included(self) -> bool | None:
        """None until it is registered."""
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
    """The registered set of these ranks, if there is one."""
    return next((each for each in registered.values() if each.ranks == ranks), ProcessSet(ranks))


#: By their ids.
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
