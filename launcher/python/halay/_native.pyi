"""The C++ module: the MPI session, groups of ranks, and operations that are matched by name."""

import enum
from collections.abc import Sequence

cuda_built: bool
nccl_version: int

class HorovodInternalError(RuntimeError): ...

class Kind(enum.Enum):
    allreduce = 0
    reducescatter = 1
    allgather = 2
    broadcast = 3
    barrier = 4
    alltoall = 5

class Reduction(enum.Enum):
    Sum = 0
    Min = 1
    Max = 2
    Average = 3
    Product = 4

class Adasum(enum.Enum):
    no = 0
    over_ranks = 1
    over_hosts = 2

class Group:
    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    def host_of(self, rank: int, /) -> str: ...
    def split(self, color: int, key: int, /) -> Group | None: ...

class Session:
    def __init__(self, timeout: float, /) -> None: ...
    @property
    def world(self) -> Group: ...
    def subgroup(self, ranks: Sequence[int], /) -> Group:
        """Returns a group of these ranks of the world. Only they call it."""
    def place(self) -> int:
        """Binds this rank to its cores and logs them. Returns its thread count."""
    def close(self) -> None: ...

class Outcome:
    failure: str
    last_to_join: int
    peer: int
    matched_nanoseconds: int
    ended_nanoseconds: int

class Operation:
    def done(self) -> bool: ...
    def wait(self) -> Outcome: ...
    def wait_for(self, seconds: float, /) -> bool: ...
    def received_rows(self, index: int, /) -> list[int]: ...
    def received(self, index: int, /) -> object: ...
    def copy_received(self, index: int, target: object, /) -> None: ...
    def hold(self, stream: int, /) -> None:
        """Makes a CUDA stream wait for the results, since `wait` ends once they are queued."""
    def release_arrays(self) -> None:
        """Lets go of the tensors, whose next user must already be waiting for the operation."""

class Channel:
    """Runs named operations on `group`, which it owns. Its destructor waits for all ranks."""

    def __init__(
        self,
        group: Group,
        ranks: list[str],
        timeout: float,
        warning_timeout: float,
        silence_timeout: float,
        default_gpu: int,
        /,
    ) -> None: ...
    def submit(
        self,
        name: str,
        signature: str,
        kind: Kind,
        op: Reduction,
        adasum: Adasum,
        root: int,
        parts: Sequence[tuple[object, Sequence[int], int]],
        /,
    ) -> Operation: ...
    def join(self) -> Operation: ...
    def leave(self) -> Operation: ...
    def has_ended(self) -> bool:
        """Returns whether all ranks have left, so that the destructor would not wait."""
    def prefer_gpu(self, gpu: int, /) -> None: ...
    def stream(self, gpu: int, /) -> int: ...

class Mailbox:
    """Runs sends and receives between ranks of the world. All ranks create it together."""

    def __init__(self, ranks: list[str], silence_timeout: float, /) -> None: ...
    def submit(
        self,
        is_send: bool,
        peers: Sequence[int],
        name: str,
        signature: str,
        array: object,
        timeout: float,
        /,
    ) -> Operation: ...
    def leave(self) -> None: ...

def as_bfloat16(bits: object, /) -> object: ...
def now() -> int: ...
def checksum(arrays: Sequence[object], /) -> int: ...
def cpu_kind() -> str: ...
def info(message: str, /) -> None: ...
def warn(message: str, /) -> None: ...
def fail(message: str, /) -> None: ...
def keep_for_ever(value: object, /) -> None: ...
def close_at_exit(
    session: Session,
    channels: Sequence[Channel],
    job: Group | None,
    silence_timeout: float,
    paths_to_remove: Sequence[str],
    /,
) -> None:
    """Registers a handler that sees the exit status of the process.

    With status 0 or 75, it waits for all ranks and closes the session. With status 0, it then
    removes `paths_to_remove`.
    """

def obey_stop_signals_only_from(parent: int, /) -> None: ...
def is_child_of_rank() -> bool: ...
def variable(name: str, /) -> str:
    """Reads a variable from the C library's environment. `os.environ` misses changes made there."""

def report_interrupt() -> None: ...
def report_saved(subject: str, /) -> None: ...
def was_saved(subject: str, /) -> bool:
    """Returns whether an earlier launch of this job has called `report_saved(subject)`."""
