"""What the ranks of a TorchEstimator and a KerasEstimator share: batches and checkpoints."""

import dataclasses
import importlib
import math
import os
import pickle
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import halay.numpy as hvd
from halay.spark._columns import BadInput, pixels_of, refusal

#: The version of a checkpoint's content.
_FORMAT = 1


@dataclasses.dataclass(frozen=True)
class Layout:
    """Says how columns become a framework's arrays. The features come first, then the labels."""

    names: list[str]
    features: int
    #: One row's shape in each column, or None to take it as it is.
    shapes: list[list[int] | None]
    channels_first: bool

    def stored(self, place: int, values: NDArray[Any]) -> NDArray[Any]:
        """Images stay bytes until `batched`, which saves three quarters of the disk."""
        name, shape = self.names[place], self.shapes[place]
        if values.dtype == object:
            return self._images(name, shape, values)
        if shape is None and place < self.features and values.ndim == 1:
            shape = [1]  # A dense layer needs an axis of features.
        try:
            return values if shape is None else values.reshape(len(values), *shape)
        except ValueError:
            raise refusal(name, f"has rows of {values[0].size} values, not of {shape}") from None

    def _images(self, name: str, shape: list[int] | None, files: NDArray[Any]) -> NDArray[Any]:
        order = "channels, height, width" if self.channels_first else "height, width, channels"
        last = [*shape[1:], shape[0]] if shape and self.channels_first else shape
        if last is None or len(last) != 3 or last[2] not in (1, 3) or min(last) < 1:
            raise refusal(name, f"holds images, so input_shapes needs [-1, {order}] for it")
        images = pixels_of(name, files, (last[0], last[1]), is_grey=last[2] == 1)
        return images.transpose(0, 3, 1, 2) if self.channels_first else images

    @staticmethod
    def batched(values: NDArray[Any]) -> NDArray[Any]:
        # Spark's own bytes are signed, so only images are unsigned.
        if values.dtype == np.uint8:
            return np.ascontiguousarray(values / np.float32(255))
        return np.array(values, np.int64 if values.dtype.kind == "i" else np.float32)


@dataclasses.dataclass(frozen=True)
class Plan:
    """The Params of a fit that hold no framework's objects."""

    layout: Layout
    labels: int
    batch_size: int
    val_batch_size: int | None
    epochs: int
    train_steps_per_epoch: int | None
    validation_steps_per_epoch: int | None
    shuffle: bool
    random_seed: int
    lr: float | None
    backward_passes_per_step: int
    loss_weights: list[float] | None
    verbose: int
    predictionCol: str | None


def require_output_for_each(labels: int, outputs: int) -> None:
    if outputs != labels:
        raise BadInput(f"the model has {outputs} outputs, but label_cols names {labels}")


def require_finite(loss: float) -> None:
    if not math.isfinite(loss):
        raise BadInput("the loss is not finite; lower the rate, or scale the features")


def require_classes(prediction_col: str | None, output_sizes: list[int]) -> None:
    if prediction_col and output_sizes[0] == 1:
        raise BadInput("predictionCol needs an output with a value for each class, not one value")


def name_of(function: Any) -> str:
    return (
        function
        if isinstance(function, str)
        else getattr(function, "__name__", type(function).__name__)
    )


@dataclasses.dataclass(frozen=True)
class Batch:
    features: list[NDArray[Any]]
    labels: list[NDArray[Any]]
    weights: NDArray[Any] | None


def read_batch(
    split: list[Any], rows: Any, plan: Plan, transform: Callable[[Any], Any] | None
) -> Batch:
    columns = [Layout.batched(column[rows]) for column in split]
    if transform:
        names = plan.layout.names
        cells = (each if each.ndim == 1 else list(each) for each in columns)
        frame = importlib.import_module("pandas").DataFrame(dict(zip(names, cells, strict=True)))
        changed = transform(frame)
        if len(changed) != len(columns[0]):
            raise ValueError("transformation_fn must return one row for each that it is given")
        stacked = (np.stack(changed[name].tolist()) for name in names)
        columns = [each.astype(np.float32) if each.dtype.kind == "f" else each for each in stacked]
    end = plan.layout.features + plan.labels
    weights = columns[end].astype(np.float32).reshape(-1) if columns[end:] else None
    return Batch(columns[: plan.layout.features], columns[plan.layout.features : end], weights)


def own_share(batch: NDArray[np.int64]) -> NDArray[np.int64]:
    """If a batch has fewer rows than there are ranks, every rank takes all of it.

    The average of their equal gradients is that batch's gradient, and no rank's share is empty.
    """
    return batch if len(batch) < hvd.size() else np.array_split(batch, hvd.size())[hvd.rank()]


class Order:
    """Cuts the training rows into global batches. A pass over them takes every row once."""

    def __init__(self, rows: int, plan: Plan, has_batch_norm: bool) -> None:
        self._rows, self._plan = rows, plan
        self._size = plan.batch_size * hvd.size()
        # Batch norm cannot learn from one row, so a lone last row joins the batch before it.
        is_lone = has_batch_norm and rows % self._size == 1 and rows > 1
        self._steps_in_pass = math.ceil((rows - is_lone) / self._size)
        self.steps_per_epoch = plan.train_steps_per_epoch or self._steps_in_pass
        self._shuffled = 0, self._permutation(0)

    def _permutation(self, number: int) -> NDArray[np.int64]:
        if not self._plan.shuffle:
            return np.arange(self._rows)
        return np.random.default_rng([self._plan.random_seed, number]).permutation(self._rows)

    def batch(self, epoch: int, step: int) -> NDArray[np.int64]:
        number, place = divmod(epoch * self.steps_per_epoch + step, self._steps_in_pass)
        if self._shuffled[0] != number:
            self._shuffled = number, self._permutation(number)
        end = (place + 1) * self._size if place + 1 < self._steps_in_pass else None
        return self._shuffled[1][place * self._size : end]


def validation_rows(split: list[Any], plan: Plan) -> tuple[NDArray[np.int64], int]:
    """Returns the rows to score, and one rank's batch size."""
    size, steps = plan.val_batch_size or plan.batch_size, plan.validation_steps_per_epoch
    return np.arange(len(split[0]))[: steps and steps * size * hvd.size()], size


def describe_model(layers: Iterable[Any], shapes: Iterable[Sequence[int]]) -> str:
    sizes = [list(map(int, shape)) for shape in shapes]
    checksum = zlib.crc32(str([list(layers), sizes]).encode())
    return f"{sum(map(math.prod, sizes))} values in layers of checksum {checksum}"


def seed_for(plan: Plan, epoch: int) -> int:
    """Each epoch seeds the framework anew, so that a resume draws what an unbroken run does."""
    return int(
        np.random.SeedSequence([plan.random_seed, epoch, hvd.rank()]).generate_state(1)[0] >> 1
    )


class Checkpoints:
    """Rank 0's checkpoint of the last finished epoch."""

    def __init__(
        self,
        state: Path,
        plan: Plan,
        data_checksum: int,
        rates: list[float],
        others: dict[str, Any],
    ) -> None:
        """`others` names what else a resume must not change."""
        self._path, self._epochs = state / "checkpoint.pickle", plan.epochs
        self._identity = {
            "the rows' checksum": data_checksum,
            "batch_size times num_proc": plan.batch_size * hvd.size(),
            "the rate times num_proc": [float(f"{rate:.6g}") for rate in rates],
            "shuffle": plan.shuffle,
            "random_seed": plan.random_seed,
            "train_steps_per_epoch": plan.train_steps_per_epoch,
            "backward_passes_per_step": plan.backward_passes_per_step,
            "loss_weights": plan.loss_weights,
        } | others

    def load(self) -> Any:
        """Returns what was last saved, or None. Collective."""
        return hvd.broadcast_object(self._read() if hvd.rank() == 0 else None, 0, "checkpoint")

    def _read(self) -> Any:
        if not self._path.exists():
            if any(self._path.parent.iterdir()):
                raise BadInput("run_id names a run of another estimator; choose another")
            return None
        version, *rest = pickle.loads(self._path.read_bytes())
        if version > _FORMAT:
            raise BadInput("run_id names a run of a later version of halay")
        identity, epochs, content = rest
        if epochs > self._epochs:
            raise BadInput(f"run_id names a run that has {epochs} epochs already; choose another")
        for key, before in identity.items():
            if (now := self._identity.get(key)) != before:
                raise BadInput(
                    f"run_id names a run in which {key} was {before}, not {now}; choose another"
                )
        return content

    def save(self, epochs: int, content: Any) -> None:
        partial = self._path.with_suffix(".partial")
        with partial.open("wb") as file:
            pickle.dump((_FORMAT, self._identity, epochs, content), file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self._path)
