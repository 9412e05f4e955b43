"""Shows the samples that halay reads, through a model whose outputs are its inputs."""

import numpy as np
import pytest

import rig

safetensors_numpy = pytest.importorskip("safetensors.numpy")

LINEAR = """
[[layer]]
type = "flatten"

[[layer]]
type = "dense"
name = "head"
outputs = "classes"
"""


def linear_model(folder):
    (folder / "linear.toml").write_text(LINEAR)
    return folder / "linear.toml"


def samples(data, shape, folder, **values):
    """Returns the test split, or else all of `data`. `shape` is a sample's, with channels last."""
    size = int(np.prod(shape))
    identity = {"head.weight": np.eye(size, dtype="f4"), "head.bias": np.zeros(size, "f4")}
    weights = folder / "identity.safetensors"
    safetensors_numpy.save_file(identity, str(weights))
    values |= {"model": linear_model(folder), "logits": True}
    rows = rig.predictions(weights, data, folder / "samples.csv", **values)
    found = np.array([list(row.values())[3:] for row in rows], float)
    return np.moveaxis(found.reshape(-1, shape[-1], *shape[:-1]), 1, -1)


def trained(data, folder, **values):
    """Trains a linear model for an epoch, and returns its weight's bytes and its last score."""
    out = folder / f"run-{len(list(folder.glob('run-*')))}"
    rig.train(model=linear_model(folder), data=data, out=out, epochs=1, global_batch=4, **values)
    tensors = safetensors_numpy.load_file(str(out / "model.safetensors"))
    score = rig.metrics(out, "eval")[-1]
    for part in score.get("classes", []):
        del part["name"]  # The same classes may be saved as names or as numbers.
    return tensors["head.weight"].tobytes(), score


def refusal(data, folder, **values):
    out = folder / "refused"
    command = ["train", *rig.flags(model=linear_model(folder), data=data, out=out, **values)]
    message = rig.refusal(command, command)
    assert not out.exists()
    return message
