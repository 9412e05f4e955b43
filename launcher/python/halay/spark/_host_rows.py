"""Gives each host one copy of all training rows, in an order that no partitioning changes.

A rank can then read any row, as halay's trainer needs for the one-rank answer on any rank count.
Each task has a part of the rows, sorted by a key. The ranks merge those parts in rounds.
"""

import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import halay.numpy as hvd
from halay._job import current_job
from halay._samples import Packed
from halay.spark._columns import BadInput, decode, pieces, refusal

#: A column of numbers or strings is an array, and one of image files is packed.
Split: TypeAlias = list[NDArray[Any] | Packed]
_Piece: TypeAlias = list[NDArray[Any]]
#: All ranks together hold about this much of the rows in one round.
_ROUND_BYTES = 64 << 20
_BATCHES = "batches.arrow"


@dataclass(frozen=True)
class RowPlan:
    """Describes a task's batches, which have the key, the validation flag, and then `names`."""

    names: list[str]
    flag_name: str
    #: This share of the rows is held out, beside those that are flagged.
    validation_share: float
    #: Takes a column's index and its decoded values, and returns what to store.
    convert: Callable[[int, NDArray[Any]], NDArray[Any]]


@dataclass(frozen=True)
class HostRows:
    train: Split
    validation: Split | None
    #: Identifies the rows of both splits. Only the first rank of each host has it.
    checksum: int


def store_batches(folder: Path, batches: Iterable[pa.RecordBatch]) -> list[Any]:
    """Runs in a task. Returns its folder and its count of rows, for `gather_rows`."""
    writer, rows = None, 0
    for batch in batches:
        writer = writer or pa.ipc.new_stream(str(folder / _BATCHES), batch.schema)
        writer.write_batch(batch)
        rows += batch.num_rows
    if writer:
        writer.close()
    return [folder, rows]


def _read_pieces(path: Path, plan: RowPlan) -> Iterator[_Piece]:
    if not path.exists():
        return
    with pa.OSFile(str(path)) as file:
        path.unlink()
        for batch in pa.ipc.open_stream(file):
            # Decoded images take far more than their files, so the first row tells the size.
            first = _decoded([column[:1] for column in batch.columns], plan) if len(batch) else []
            most = max(_ROUND_BYTES // hvd.size() // max(_bytes_in(first), 1), 1)
            for start in range(0, len(batch), most):
                for piece in pieces(batch.slice(start, most).columns, _ROUND_BYTES // hvd.size()):
                    yield _decoded(piece, plan)


def _decoded(columns: list[pa.Array], plan: RowPlan) -> _Piece:
    key, flag, *given = map(decode, ["key", plan.flag_name, *plan.names], columns)
    return [key, flag, *map(plan.convert, range(len(given)), given)]


def _bytes_in(piece: _Piece) -> int:
    return sum(sum(map(len, each)) if each.dtype == object else each.nbytes for each in piece)


def _merged(own: Iterator[_Piece], names: list[str]) -> Iterator[_Piece]:
    """Yields all ranks' rows in the order of their keys, without those. Collective."""
    piece, shapes = next(own, None), None
    while True:
        lasts = hvd.allgather_object(piece[0][-1] if piece else None, "rows.limit")
        limit = min((last for last in lasts if last is not None), default=None)
        if limit is None:
            return
        count = int(np.searchsorted(piece[0], limit, "right")) if piece else 0
        sent = [column[:count] for column in piece] if piece and count else None
        parts = [part for part in hvd.allgather_object(sent, "rows.part") if part]
        if piece:
            piece = [each[count:] for each in piece] if count < len(piece[0]) else next(own, None)
        shapes = shapes or [column.shape[1:] for column in parts[0][2:]]
        for part in parts:
            for name, shape, column in zip(names, shapes, part[2:], strict=True):
                if column.shape[1:] != shape:
                    raise refusal(name, f"has rows of the shapes {shape} and {column.shape[1:]}")
        key, *columns = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(key, kind="stable")
        yield [column[order] for column in columns]


class _ColumnFile:
    """One column of one split. Every rank counts its rows, and one on each host writes them."""

    def __init__(self, path: Path, name: str) -> None:
        self.rows = self.checksum = 0
        self._path, self._name = path, name
        self._ends = path.with_suffix(".ends")
        self._bytes = 0
        self._first_row: NDArray[Any] = np.empty(0)

    def append(self, values: NDArray[Any], writes: bool) -> None:
        if not len(values):
            return
        self.rows, self._first_row = self.rows + len(values), values[:1].copy()
        if not writes:
            return
        if values.dtype == object:
            cells = [cell.encode() if isinstance(cell, str) else cell for cell in values]
            with self._ends.open("ab") as file:
                file.write((self._bytes + np.cumsum([*map(len, cells)], dtype=np.int64)).data)
            content = b"".join(cells)
        else:
            content = values.tobytes()
        with self._path.open("ab") as file:
            self._bytes += file.write(content)
        self.checksum = zlib.crc32(content, self.checksum)

    def open(self) -> NDArray[Any] | Packed:
        row = self._first_row
        if row.dtype != object:
            return np.memmap(self._path, row.dtype, "r", shape=(self.rows, *row.shape[1:]))
        ends = np.fromfile(self._ends, np.int64)
        data = np.memmap(self._path, np.uint8, "r") if ends[-1] else np.empty(0, np.uint8)
        if not isinstance(row[0], str):
            return Packed(f"column {self._name!r}", data, ends.shape, file_ends=ends)
        text = data.tobytes()
        return np.array([text[a:b].decode() for a, b in zip([0, *ends], ends, strict=False)])


def _require_room(folder: Path, piece: _Piece, rows: int) -> None:
    """Files differ in size, so they are left out of this estimate."""
    needed = rows * sum(column[:1].nbytes for column in piece if column.dtype != object)
    if needed > (free := shutil.disk_usage(folder).free):
        raise BadInput(
            f"each host needs {needed >> 20} MiB for the {rows} rows, but {folder.parent} has "
            f"{free >> 20} MiB free; give Spark a larger local folder"
        )


def gather_rows(folder: Path, own_rows: int, plan: RowPlan) -> HostRows:
    """Runs in a rank, on what `store_batches` returned. Collective."""
    job = current_job()
    folders, counts = zip(*hvd.allgather_object((folder, own_rows), "rows.count"), strict=True)
    shared, writes = folders[job.hosts.index(job.hosts[job.rank])], job.local_rank == 0
    train, validation = (
        [_ColumnFile(shared / f"{split}{at}", name) for at, name in enumerate(plan.names)]
        for split in ("train", "validation")
    )
    for flags, *columns in _merged(_read_pieces(folder / _BATCHES, plan), plan.names):
        done = train[0].rows + validation[0].rows
        if done == 0 and writes:
            _require_room(shared, columns, sum(counts))
        # The held-out rows are spread evenly over the order.
        due = np.floor(np.arange(done, done + len(flags) + 1) * plan.validation_share)
        is_held = flags | (np.diff(due) > 0)
        for column, for_training, for_validation in zip(columns, train, validation, strict=True):
            for_training.append(column[~is_held], writes)
            for_validation.append(column[is_held], writes)
    hvd.barrier()
    if not train[0].rows:
        raise BadInput("the DataFrame has no rows to train on")
    if not validation[0].rows and (plan.flag_name or plan.validation_share):
        raise BadInput(f"validation holds out none of the {train[0].rows} rows")
    return HostRows(
        [file.open() for file in train],
        [file.open() for file in validation] if validation[0].rows else None,
        zlib.crc32(np.array([file.checksum for file in train + validation]).tobytes()),
    )
