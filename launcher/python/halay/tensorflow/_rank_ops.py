"""The job's numbers as tensors. They are constants, since a change of hosts restarts the script."""

from typing import Any

import tensorflow as tf

from halay._job import current_job
from halay._job_api import local_rank, local_size, rank
from halay._process_set import ProcessSet


def _process_set(process_set_id: int) -> ProcessSet:
    if process_set_id not in current_job().process_sets:
        raise ValueError(f"no process set has the id {process_set_id}")
    return current_job().process_sets[process_set_id]


def size_op(process_set_id: int = 0, name: str | None = None) -> Any:
    return tf.constant(_process_set(process_set_id).size(), name=name)


def process_set_included_op(process_set_id: int = 0, name: str | None = None) -> Any:
    return tf.constant(1 if _process_set(process_set_id).included() else 0, name=name)


def rank_op(name: str | None = None) -> Any:
    return tf.constant(rank(), name=name)


def local_size_op(name: str | None = None) -> Any:
    return tf.constant(local_size(), name=name)


def local_rank_op(name: str | None = None) -> Any:
    return tf.constant(local_rank(), name=name)
