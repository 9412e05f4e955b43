"""`halay.train`, which runs the native trainer on data in memory."""

import contextlib
import itertools
import json
import os
import statistics
import tempfile
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from halay import _trainer
from halay._job import current_job, process
from halay._job_api import init
from halay._model import Model
from halay._objects import broadcast_object
from halay._samples import Samples, pack, pack_targets
from halay._train_settings import Setting, spelled_out

#: These settings name a file of data or of settings, or shape the command's output.
COMMAND_ONLY = ("config", "data", "json", "test_data", "validation_data")


def train(
    model: str | os.PathLike[str],
    x: Samples,
    y: ArrayLike,
    *,
    validation: float | tuple[Samples, ArrayLike] | None = None,
    out: str | os.PathLike[str] | None = None,
    **settings: Setting,
) -> Model:
    """Trains a built-in model, a model file or a Hugging Face folder on samples and their targets.

    `settings` are the flags of `halay train`, with underscores for dashes. `validation` is a share
    of the samples to hold out, by default a tenth, or other samples and targets. `out` is the run
    folder, and a run that it holds resumes. Under a launcher, every rank must make this call with
    the same data, and gets the same model.
    """
    if refused := [name for name in COMMAND_ONLY if name in settings]:
        raise ValueError(f"{refused[0]} is a flag of the command alone")
    init()
    job = current_job()
    if job.group.size != process.session.world.size:
        raise ValueError("train needs all ranks, but init has divided them into several jobs")
    training, held_out = (pack("x", x), pack_targets("y", y)), None
    if isinstance(validation, tuple | list):
        held_out = (
            pack("validation[0]", validation[0]),
            pack_targets("validation[1]", validation[1]),
        )
    else:
        settings["validation"] = validation
    with contextlib.ExitStack() as stack:
        folder = Path(out or stack.enter_context(tempfile.TemporaryDirectory(prefix="halay-")))
        flags = spelled_out(settings | {"model": model, "out": folder})
        _trainer.train(process.session, flags, training, held_out)
        result = _read_run(folder) if job.rank == 0 else None
    trained = broadcast_object(result, 0, "train.model")
    assert trained
    return trained


def _read_run(folder: Path) -> Model:
    stops_early = json.loads((folder / "run.json").read_bytes())["settings"].get("early-stop")
    model = Model.load(folder / ("best.safetensors" if stops_early else "model.safetensors"))
    with (folder / "metrics.jsonl").open("rb") as lines:
        epochs = itertools.groupby(map(json.loads, lines), lambda event: event["epoch"])
        model.history = [_summary(epoch, list(events)) for epoch, events in epochs]
    return model


def _summary(epoch: int, events: list[dict[str, Any]]) -> dict[str, Any]:
    summary: dict[str, Any] = {"epoch": epoch}
    if losses := [event["loss"] for event in events if event["event"] == "step"]:
        summary["loss"] = statistics.fmean(losses)
    for event in events:
        if event["event"] == "eval":
            labels = ("event", "epoch", "split", "time")
            summary[event["split"]] = {key: event[key] for key in event if key not in labels}
    return summary
