"""Divides the rows of DataFrames and RDDs among the ranks of `halay.spark.run`."""

import array
import functools
import itertools
import pickle
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, overload

import cloudpickle
from pyspark import SparkContext


class Partition(Sequence[Any]):
    """One rank's rows. They are stored on its host's disk, and can be read in any order."""

    def __init__(self, path: Path) -> None:
        self._path = path
        #: Where each row begins in the file, and then where the last one ends.
        self._offsets = array.array("q", [0])

    def _write(self, rows: Iterable[Any]) -> None:
        with self._path.open("wb") as file:
            for row in rows:
                self._offsets.append(self._offsets[-1] + file.write(cloudpickle.dumps(row)))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> list[Any]: ...
    def __getitem__(self, index: int | slice) -> Any:
        places = range(len(self))
        if isinstance(index, slice):
            return list(self._read(places[index]))
        return next(self._read([places[index]]))

    def __iter__(self) -> Iterator[Any]:
        return self._read(range(len(self)))

    def _read(self, places: Iterable[int]) -> Iterator[Any]:
        # Each reader opens the file anew, since a DataLoader's workers would share its position.
        with self._path.open("rb") as file:
            for place in places:
                file.seek(self._offsets[place])
                yield pickle.loads(file.read(self._offsets[place + 1] - self._offsets[place]))


def store_partitions(count: int, folder: Path, rows: Iterable[tuple[int, Any]]) -> list[Partition]:
    """Writes a task's rows, which come in the order of their data sets' numbers."""
    partitions = [Partition(folder / f"rows{number}") for number in range(count)]
    for partition in partitions:
        partition._write([])
    for number, numbered in itertools.groupby(rows, lambda pair: pair[0]):
        partitions[number]._write(row for _, row in numbered)
    return partitions


def _keyed_evenly(number: int, rows: Any) -> Any:
    """Deals the rows out and shuffles them, since partitions often differ in their classes."""

    def keyed(row: Any, place: int) -> Any:
        return (number, zlib.crc32(str(place).encode()), place), (number, row)

    return rows.zipWithIndex().map(lambda pair: keyed(*pair))


def _keyed_in_place(number: int, rows: Any) -> Any:
    def keyed(rank: int, own: Iterable[Any]) -> Iterator[Any]:
        return (((number, place, rank), (number, row)) for place, row in enumerate(own))

    return rows.mapPartitionsWithIndex(keyed)


def divide(context: SparkContext, data: Sequence[Any], ranks: int, keep: bool) -> Any:
    """Returns an RDD with a partition for each rank, in the form that `store_partitions` takes."""
    sets = [getattr(each, "rdd", each) for each in data]
    for count in (rows.getNumPartitions() for rows in sets if keep):
        if count != ranks:
            raise ValueError(f"keep_partitions needs one for each of {ranks} ranks, not {count}")
    if not sets:
        return context.parallelize([], ranks)
    if keep and len(sets) == 1:
        return sets[0].map(lambda row: (0, row))
    keyed = itertools.starmap(_keyed_in_place if keep else _keyed_evenly, enumerate(sets))
    pairs = functools.reduce(lambda left, right: left.union(right), keyed)
    return pairs.repartitionAndSortWithinPartitions(ranks, lambda key: key[2]).values()
