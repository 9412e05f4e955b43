"""Small tables, and what a run has saved about its data."""

import csv
import json

import pytest

import probe
import rig

safetensors = pytest.importorskip("safetensors")


def write(path, header, rows, **options):
    with path.open("w", newline="") as file:
        csv.writer(file, **options).writerows([header, *rows] if header else rows)
    return path


def schema_in(weights):
    with safetensors.safe_open(str(weights), "np") as file:
        return json.loads(file.metadata()["halay.data"])


def tensors_in(weights):
    return {name: t.tolist() for name, t in probe.safetensors_numpy.load_file(str(weights)).items()}


def linear(data, out, **values):
    """Trains one dense layer, named head."""
    return rig.train(model=probe.linear_model(out.parent), data=data, out=out, **values)


def score(weights, data, **values):
    return rig.halay("eval", weights=weights, data=data, json=True, **values).json()
