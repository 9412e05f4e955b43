"""Lets a script write the records that `halay status`, `halay report` and TensorBoard read."""

import argparse
import atexit
import json
import math
import operator
import os
import re
import socket
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, SupportsFloat

from halay import _trainer
from halay._job import process

_EXIT_STOPPED = 75
_RESERVED = ("event", "time", "split")
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID")


def _rank_and_hosts() -> tuple[int, list[str]]:
    """Takes the rank from halay's job, or else from the variables of another launcher."""
    if process.job:
        return process.job.rank, list(process.job.hosts)
    ranks = (os.environ.get(name) for name in _RANK_VARIABLES)
    return int(next(filter(None, ranks), 0)), [socket.gethostname()]


def _plain(value: Any) -> Any:
    """Returns a setting as JSON can hold it."""
    if isinstance(value, Mapping):
        return {str(name): _plain(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    if getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    # An object's address would make each launch look like another run.
    return _text(value if isinstance(value, str) else re.sub(" at 0x[0-9a-f]+", "", str(value)))


def _text(value: object) -> str:
    """A file's name may have bytes that are not UTF-8."""
    return str(value).encode(errors="replace").decode()


class Recorder:
    """Writes a run folder's records. Every rank may make one, and only rank 0's writes.

    `steps` is the run's length, from which the time left follows. `batch` is the global batch, from
    which the samples and the speed follow. `metric` names the figure that `halay status` shows. A
    script that resumes gives its last recorded `step`, and later records are dropped.

    Use it in a `with` block, which records how the run ends: an exception is a failure, and Ctrl-C
    or exit status 75 is a stop.
    """

    def __init__(
        self,
        out: str | os.PathLike[str],
        *,
        steps: int = 0,
        batch: int = 0,
        step: int = 0,
        metric: str = "loss",
        settings: Mapping[str, Any] | argparse.Namespace | None = None,
        model: str = "",
    ) -> None:
        if min(steps, batch, step) < 0:
            raise ValueError("steps, batch and step must not be negative")
        settings = {} if settings is None else settings
        rank, hosts = _rank_and_hosts()
        self._steps, self._batch, self._step = steps, batch, step
        self._timed = (step, time.monotonic())
        self._counts_from_zero = False
        self._divergence = ""
        self._is_closed = False
        self._owner = os.getpid()
        self._records = None
        if rank == 0:
            name = _text(model or Path(sys.argv[0]).name)
            text = json.dumps(_plain(settings if isinstance(settings, Mapping) else vars(settings)))
            folder = os.fsencode(Path(out).absolute())
            self._records = _trainer.Records(folder, name, text, step, steps, batch, metric, hosts)
        atexit.register(self._close_at_exit)

    def step(self, step: int, **figures: SupportsFloat | None) -> None:
        """Records a training step, as in `step(7, loss=loss, lr=0.01)`."""
        (timed_step, began), now = self._timed, time.monotonic()
        if self._batch and step > timed_step and now > began:
            speed = self._batch * (step - timed_step) / (now - began)
            figures.setdefault("samples_per_second", speed)
        self._write("step", step, {}, figures)
        self._timed = (step, now)
        self._counts_from_zero |= step == 0

    def evaluation(
        self, step: int, split: str = "validation", **figures: SupportsFloat | None
    ) -> None:
        """Records the scores on the "validation" or the "test" split after `step`."""
        if split not in ("validation", "test"):
            raise ValueError(f'split is "validation" or "test", not {split!r}')
        self._write("eval", step, {"split": split}, figures)
        if self._timed[0] == step:
            self._timed = (step, time.monotonic())

    def close(self) -> None:
        """Records the run as finished, or as diverged if its last loss was not finite."""
        self._end("finished")

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        status = error.code or 0 if isinstance(error, SystemExit) else None
        if error is None or status == 0:
            self._end("finished")
        elif isinstance(error, KeyboardInterrupt) or status == _EXIT_STOPPED:
            self._end("stopped")
        else:
            self._end("failed", f"{type(error).__name__}: {error}")

    def _close_at_exit(self) -> None:
        # Here only an uncaught exception is known, and not the exit status.
        if error := getattr(sys, "last_value", None):
            self.__exit__(None, error, None)
        else:
            is_whole = 0 < self._steps <= self._step + self._counts_from_zero
            self._end("finished" if is_whole else "stopped")

    def _write(
        self,
        event: str,
        step: int,
        fields: dict[str, str],
        figures: Mapping[str, SupportsFloat | None],
    ) -> None:
        if self._is_closed:
            raise ValueError("this Recorder is closed")
        if operator.index(step) < self._step:
            raise ValueError(f"step {step} lies before step {self._step}, which is recorded")
        record: dict[str, Any] = {"event": event, "step": operator.index(step), **fields}
        for name, value in figures.items():
            if name in _RESERVED:
                raise ValueError(f"{name} is the name of a record's own field; choose another")
            # A tensor's `item` does not warn that it has a gradient.
            number = None if value is None else float(getattr(value, "item", lambda v=value: v)())
            is_finite = number is not None and math.isfinite(number)
            record[name] = number if is_finite else None
            if name == "loss" and number is not None:
                self._divergence = "" if is_finite else f"the loss at step {step} is not finite"
        if record.get("epoch") is not None:
            record["epoch"] = int(record["epoch"])
        else:
            record.pop("epoch", None)
        self._step = record["step"]
        if self._records and os.getpid() == self._owner:
            self._records.write(json.dumps(record))

    def _end(self, state: str, error: str = "") -> None:
        # A forked child, such as a data loader's worker, ends no run.
        if self._is_closed or os.getpid() != self._owner:
            return
        self._is_closed = True
        atexit.unregister(self._close_at_exit)
        if self._divergence and state != "stopped":
            state, error = "diverged", "training has diverged: " + self._divergence
        if self._records:
            self._records.end(state, _text(error))
