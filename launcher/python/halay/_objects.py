"""Collectives on any object that can be pickled."""

import pickle
from typing import Any, TypeVar

import cloudpickle
import numpy as np

from halay import _native, _operations
from halay._job import current_job
from halay._process_set import ProcessSet, global_process_set, membership_in

T = TypeVar("T")


def _exchange(value: object, sends: bool, name: str, process_set: ProcessSet) -> list[Any]:
    """Returns the values of all ranks that pass `sends=True`, in rank order."""
    problem = None
    try:
        message = cloudpickle.dumps((True, value)) if sends else b""
    except Exception as error:
        # This rank must still send a message, or the other ranks would wait for it.
        problem = error
        message = pickle.dumps((False, f"rank {current_job().rank} cannot pickle {name}: {error}"))
    own = np.frombuffer(message, dtype=np.uint8)
    [(joined, sizes)] = _operations.allgather(
        membership_in(process_set), [own], name, list
    ).result()
    if problem:
        raise problem
    values = []
    for part in filter(len, np.split(joined, np.cumsum(sizes))):
        is_value, content = pickle.loads(part.data)
        if not is_value:
            raise _native.HorovodInternalError(content)
        values.append(content)
    return values


def broadcast_object(
    obj: T,
    root_rank: int = 0,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> T:
    """Returns the object of `root_rank`. On the other ranks, `obj` is ignored."""
    _operations.require_member(membership_in(process_set), root_rank)
    is_root = current_job().rank == root_rank
    values: list[T] = _exchange(obj, is_root, name or "object.broadcast", process_set)
    if len(values) != 1:
        raise _native.HorovodInternalError("ranks disagree on the root_rank of broadcast_object")
    return obj if is_root else values[0]


def allgather_object(
    obj: T, name: str | None = None, process_set: ProcessSet = global_process_set
) -> list[T]:
    """Returns every rank's object, in rank order."""
    return _exchange(obj, True, name or "object.allgather", process_set)
