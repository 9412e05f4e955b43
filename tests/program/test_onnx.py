"""`export --format onnx`: ONNX Runtime gives what `predict` does.

test_array_tasks.py does the same for the layers of arrays, and test_table_targets.py for tables.
"""

import json

import numpy as np
import pytest

import deployed
import oracle
import rig
from model_files import layer, write

RANDOM = np.random.default_rng(0)


def assert_same_logits(out, data, given, folder, **values):
    session = deployed.export(out, folder / "model.onnx")
    expected = deployed.predicted(out, data, folder / "logits.npy", logits=True, **values)[
        : len(given)
    ]
    deployed.assert_close(session.run(None, {"input": given})[0], expected)
    deployed.assert_close(session.run(None, {"input": given[:1]})[0], expected[:1])
    return session


def large(name):
    return pytest.param(name, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    "model",
    [
        "mnist-cnn",
        "cifar-cnn",
        "resnet20",
        "mlp",
        "branches.toml",
        large("cifar-vgg"),
        large("resnet18"),
        large("resnet50"),
    ],
)
def test_image_models(model, out, tmp_path):
    images = np.random.default_rng(1).integers(0, 256, (6, 20, 24, 3), np.uint8)
    np.savez(tmp_path / "data.npz", x=images, y=np.array(["ant", "bée", "cow"] * 2))
    model = rig.EXAMPLES / model if model.endswith(".toml") else model
    rig.train(
        model=model, data=tmp_path / "data.npz", out=out, steps=2, validation=0, normalize=True
    )
    given = (images.transpose(0, 3, 1, 2) / 255).astype(np.float32)
    session = assert_same_logits(out, tmp_path / "data.npz", given, tmp_path)
    assert json.loads(session.get_modelmeta().custom_metadata_map["class_names"]) == [
        "ant",
        "bée",
        "cow",
    ]
    expected = deployed.predicted(out, tmp_path / "data.npz", tmp_path / "shares.npy")
    assert np.abs(session.run(["probabilities"], {"input": given})[0] - expected).max() < 1e-5


IDS = RANDOM.integers(0, 7, (6, 5))
IDS[0] = 0  # No query of this row sees a key.
VISION = [
    layer("average-pool", size=3, stride=1, padding=1),
    layer("patch-embedding", size=2, width=8, deviation=0.5),
    layer("layer-norm"),
    layer("dense", outputs=24),
    layer("attention", heads=2, scale=0.7),
    layer("gelu"),
    layer("first-step"),
]
PADDED = [
    layer("embedding", ids=7, width=8),
    layer("learned-positions", context=9, deviation=0.5),
    layer("rms-norm", "norm"),
    layer("dense", "q", outputs=16, bias=False),
    layer("rotary-positions", "queries", head_size=4, base=20),
    layer("dense", "keys", "norm", outputs=8),
    layer(
        "attention", None, ["queries", "keys", "norm", "input"], heads=4, key_heads=2, causal=True
    ),
    layer("gelu", "gate", approximate="tanh"),
    layer("silu", None, ["gate", "q"]),
    layer("batch-norm"),
    layer("lstm", hidden=3, bidirectional=True),
    layer("flatten"),
]


@pytest.mark.parametrize(("layers", "x"), [(VISION, RANDOM.random((6, 4, 6, 2))), (PADDED, IDS)])
def test_the_layers_of_transformers(layers, x, out, tmp_path):
    np.savez(tmp_path / "data.npz", x=x, y=[0, 1, 2] * 2)
    model = write(tmp_path / "m.toml", *layers, layer("dense", outputs="classes"))
    rig.train(model=model, data=tmp_path / "data.npz", out=out, steps=3, lr=0.05, validation=0)
    given = (np.moveaxis(x, 3, 1) if x.ndim == 4 else x).astype(np.float32)
    assert_same_logits(out, tmp_path / "data.npz", given, tmp_path)


@pytest.mark.parametrize(
    ("last", "size"),
    [
        (layer("dense", outputs=2), ["height", "width"]),
        (layer("reshape", shape=[4, 6, 2]), [4, 6]),
    ],
    ids=["dense", "reshape"],
)
def test_the_image_size_is_free_unless_a_layer_fixes_it(last, size, out, tmp_path):
    rng = np.random.default_rng(1)
    x = rng.random((6, 4, 6, 2), np.float32)
    np.savez(tmp_path / "data.npz", x=x, y=x - 1)
    model = write(tmp_path / "m.toml", layer("convolution", channels=2, size=1), last, loss="mse")
    rig.train(model=model, data=tmp_path / "data.npz", out=out, steps=1, validation=0)
    session = deployed.export(out, tmp_path / "m.onnx")
    assert session.get_inputs()[0].shape == ["batch", 2, *size]
    if size != [4, 6]:
        x = rng.random((3, 7, 5, 2), np.float32)
    np.save(tmp_path / "x.npy", x)
    expected = deployed.predicted(out, tmp_path / "x.npy", tmp_path / "y.npy")
    (found,) = session.run(None, {"input": np.moveaxis(x, 3, 1)})
    assert found.shape == expected.shape
    deployed.assert_close(found, expected)


@pytest.mark.parametrize("model", ["word-lstm", "gpt-mini"])
def test_language_models(model, out, tmp_path):
    words = np.random.default_rng(1).choice(list("abcdefg"), 200)
    text = tmp_path / "text.txt"
    text.write_text((" " if model == "word-lstm" else "").join(words))
    rig.train(model=model, data=text, out=out, steps=2, window=6, global_batch=4, validation=0)
    with oracle.safetensors_numpy.safe_open(out / "model.safetensors", "np") as file:
        schema = json.loads(file.metadata()["halay.data"])
    vocabulary = schema["class_names"] or list(schema["tokens"]["characters"])
    ids = np.array([vocabulary.index(word) for word in words])
    starts = [0, 1, 2] if model == "word-lstm" else [0, 6, 12]
    assert_same_logits(out, text, np.stack([ids[start : start + 6] for start in starts]), tmp_path)


def test_an_export_overwrites_no_weights(tiny_data, out):
    rig.train(data=tiny_data, out=out, steps=1)
    before = rig.contents(out)
    outcome = rig.halay(
        "export", weights=out, format="onnx", out=out / "model.safetensors", status=2
    )
    assert "would be overwritten" in outcome.errors[0]
    assert rig.contents(out) == before
