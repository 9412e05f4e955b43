"""Runs a function as the ranks of one MPI job, on the tasks of a Spark barrier stage."""

from halay.spark._driver import RankError, run
from halay.spark._rank import Partition, get_available_devices

__all__ = ["Partition", "RankError", "get_available_devices", "run"]
