"""Runs exported models in ONNX Runtime."""

import numpy as np
import pytest

import rig

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def export(weights, path):
    rig.halay("export", weights=weights, format="onnx", out=path)
    onnx.checker.check_model(str(path), full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def predicted(weights, data, path, **values):
    rig.halay("predict", weights=weights, data=data, out=path, **values)
    return np.load(path)


def assert_close(found, expected):
    """The outputs agree within 1e-4 of their spread, which must not be 0."""
    assert found.size == expected.size
    assert np.abs(found.reshape(expected.shape) - expected).max() < 1e-4 * np.ptp(expected)
