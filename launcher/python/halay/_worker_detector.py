"""Detection of a rank's worker processes, which inherit its environment but are not ranks."""

import os
import sys
from typing import NamedTuple

from halay import _native

_RANK_INFO_VARIABLE = "HALAY_RANK_PLACE"
_TAKEN_VARIABLE = "HALAY_RANK_TAKEN"


class RankInfo(NamedTuple):
    rank: int
    size: int
    local_rank: int
    local_size: int


class WorkerDetector:
    """Tells whether this process is a worker of a rank, such as a DataLoader's.

    A worker can call `rank()`, `size()` and their local forms, but cannot communicate.
    """

    def __init__(self) -> None:
        #: In a worker, this describes the rank that started it. In a rank it is None.
        self.parent_rank: RankInfo | None = None
        self._own: RankInfo | None = None
        os.register_at_fork(after_in_child=self._note_fork)

    def publish(self, info: RankInfo) -> None:
        """Records this rank's numbers, so that forked and spawned workers inherit them."""
        self._own = info
        os.environ[_RANK_INFO_VARIABLE] = " ".join(map(str, info))
        if taken := _native.variable(_TAKEN_VARIABLE):
            os.environ[_TAKEN_VARIABLE] = taken

    def is_worker(self) -> bool:
        """Returns whether a rank has forked this process, or spawned it with multiprocessing.

        Any other child of a rank forms a job of its own, as if it had been started by hand.
        """
        is_spawned = getattr(sys.modules.get("__mp_main__"), "__name__", "") == "__mp_main__"
        multiprocessing = sys.modules.get("multiprocessing")
        is_spawned = is_spawned or bool(multiprocessing and multiprocessing.parent_process())
        if is_spawned and _native.is_child_of_rank() and _RANK_INFO_VARIABLE in os.environ:
            self.parent_rank = RankInfo(*map(int, os.environ[_RANK_INFO_VARIABLE].split()))
        return self.parent_rank is not None

    def require_rank(self) -> None:
        if self.parent_rank:
            raise RuntimeError(
                f"this is a worker process of rank {self.parent_rank.rank}, and only the rank "
                "itself can communicate; a script that spawns workers needs "
                '`if __name__ == "__main__":`'
            )

    def _note_fork(self) -> None:
        self.parent_rank = self.parent_rank or self._own


worker_detector = WorkerDetector()
