"""How masks, pictures and other arrays are read as targets, and which are refused."""

import copy
from functools import partial

import numpy as np
import pytest

import deployed
import oracle
import rig
from array_tasks import (
    BATCH,
    COUNT,
    IMAGES,
    LOSSES,
    ROWS,
    TASKS,
    first,
    functional,
    prepare,
)
from model_files import SGD, layer, take_steps, write
from oracle import torch

HEAD = layer("convolution", "head", channels=1, size=1)
MASKS = np.zeros((COUNT, 8, 6), np.uint8) + np.arange(6, dtype=np.uint8)


@pytest.mark.parametrize(
    ("layers", "loss", "y", "values", "cause"),
    [
        (
            [HEAD],
            "cross-entropy",
            MASKS,
            {},
            'gives 1 outputs, but the data has 6 classes; write channels = "classes"',
        ),
        (
            [HEAD],
            "cross-entropy",
            MASKS / 2,
            {},
            'not all class numbers; to predict numbers, set loss = "mse"',
        ),
        (
            [HEAD],
            "binary-cross-entropy",
            MASKS,
            {},
            "its targets run from 0 to 5, but a binary cross-entropy takes 0 to 1",
        ),
        (
            [HEAD, layer("sigmoid")],
            "binary-cross-entropy",
            MASKS > 2,
            {},
            "applies the sigmoid itself",
        ),
        ([HEAD], "mse", MASKS[:, :4], {}, "must give the same shape for targets of 4x6, not 8x6x1"),
        (
            [HEAD],
            "mse",
            MASKS,
            {"augment": "crop"},
            "crops only the image, so target would no longer line up",
        ),
        (
            [HEAD],
            "mse",
            MASKS,
            {"class_weights": "balanced"},
            "--class-weights needs a cross-entropy",
        ),
        ([HEAD, layer("reshape", shape=[5, -1])], "mse", MASKS, {}, "cannot reshape 8x6x1 to 5x-1"),
        (
            [layer("flatten"), layer("dense", outputs=5)],
            "cross-entropy",
            TASKS["tags"][4],
            {},
            'set loss = "binary-cross-entropy"',
        ),
        ([HEAD], "mse", MASKS, {"crop_fraction": 0.5}, "holds no image files"),
        ([HEAD], "mse", MASKS, {"ignore_labels": 0}, "which --ignore-labels is for"),
        ([HEAD], "cross-entropy", MASKS, {"ignore_labels": "void"}, "takes numbers or none"),
        (
            [HEAD],
            "cross-entropy",
            np.where(MASKS > 3, 255, MASKS),
            {"ignore_labels": "none"},
            "has 5 classes",
        ),
        ([HEAD], "cross-entropy", (IMAGES[..., 0] * 300).clip(0, 255).round(), {}, "soft edges"),
        ([HEAD], "cross-entropy", np.eye(6)[MASKS], {}, "convert one-hot and coloured masks"),
        ([HEAD], "binary-cross-entropy", MASKS * 51, {}, "or grey levels with 255 for yes"),
        (None, None, MASKS, {}, "arrays of 8x6, which mnist-cnn cannot give"),
    ],
)
def test_refusals(layers, loss, y, values, cause, out, tmp_path):
    np.savez(tmp_path / "data.npz", x=IMAGES, y=y)
    model = write(tmp_path / "m.toml", *layers, loss=loss) if layers else "mnist-cnn"
    assert (
        cause
        in rig.train(model=model, data=tmp_path / "data.npz", out=out, status=2, **values).errors[0]
    )
    assert not out.exists()


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_flip_mirrors_the_mask_and_its_values_come_back(device, out, tmp_path):
    """Only masks that follow their images let a model of single pixels get every pixel right."""
    masks = np.random.default_rng(1).choice(np.array([0, 100, 255], np.uint8), (40, 4, 6))
    np.savez(
        tmp_path / "data.npz",
        x=np.stack([masks == value for value in (0, 100, 255)], 3).astype(np.uint8) * 255,
        y=masks,
    )
    model = write(tmp_path / "m.toml", layer("convolution", channels="classes", size=1))
    values = {
        "data": tmp_path / "data.npz",
        "device": device,
        "env": rig.stand_ins() if device == "cuda" else None,
    }
    rig.train(model=model, out=out, augment="flip", lr=0.3, steps=30, **values)
    assert rig.metrics(out)[-1]["accuracy"] == 1
    found = deployed.predicted(out, values.pop("data"), tmp_path / "masks.npy", top=1, **values)
    assert found.dtype == np.int32
    assert (found == masks).all()


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("void", "values"), [(255, {}), (-100, {}), (-1, {"ignore_labels": "-1,9"})]
)
def test_places_without_a_label_match_pytorchs_ignore_index(void, values, device, out, tmp_path):
    _, _, twin, x, y = TASKS["segmentation"]
    files = prepare("segmentation", tmp_path)
    y = np.where(x[..., 0] < 0.3, void, y.astype(int))
    np.savez(files["data"], x=x, y=y)
    on = {"device": device, "ranks": 3, "env": rig.stand_ins() if device == "cuda" else None}
    values = values | {"class_weights": "balanced", "label_smoothing": 0.1, "global_batch": BATCH}
    rig.train(**files, **SGD, **values, **on, out=out, steps=4)

    def loss(outputs, y, **options):
        return functional.cross_entropy(first(outputs), y, ignore_index=void, **options)

    twin = oracle.load(copy.deepcopy(twin), files["init"])
    inputs, masks = torch.tensor(x).double(), torch.tensor(y)
    weighted = partial(
        loss, weight=1 / masks[masks != void].bincount().double(), label_smoothing=0.1
    )
    assert rig.losses(out) == pytest.approx(
        take_steps(twin, weighted, inputs, masks, BATCH, 4), rel=1e-5
    )
    found = rig.halay("eval", weights=out, data=files["data"], json=True, **on).json()
    assert found["loss"] == pytest.approx(loss(twin(inputs), masks).item(), rel=1e-5)
    assert [part["support"] for part in found["classes"]] == np.bincount(y[y != void]).tolist()


@pytest.mark.parametrize(("no", "yes", "void"), [(0, 1, 255), (0, 255, 0)])
def test_a_binary_mask_keeps_its_foreground(no, yes, void, out, tmp_path):
    _, _, twin, x, y = TASKS["foreground"]
    files = prepare("foreground", tmp_path)
    masks = np.where(x[..., 0] < 0.3, void, np.where(y > 0.5, yes, no))
    np.savez(files["data"], x=x, y=masks.astype(np.uint8))
    rig.train(**files, **SGD, out=out, global_batch=COUNT, steps=1, ranks=3)
    counted = torch.tensor(np.isin(masks, [no, yes]))
    expected = LOSSES["binary-cross-entropy"](
        twin(torch.tensor(x))[counted], torch.tensor(masks == yes)[counted].float()
    )
    assert rig.losses(out) == pytest.approx([expected.item()], rel=1e-5)


def test_pictures_as_targets_are_scaled_like_the_inputs(out, tmp_path):
    x = np.random.default_rng(1).integers(0, 256, (COUNT, 8, 6, 1), np.uint8)
    np.savez(data := tmp_path / "data.npz", x=x, y=x[..., 0])
    model = write(tmp_path / "m.toml", HEAD, layer("sigmoid"), loss="mse")
    score = rig.train(model=model, data=data, out=out, lr=0.3, steps=150, json=True).json()
    found = deployed.predicted(out, data, tmp_path / "y.npy")
    error = np.abs(found - x[..., 0]).mean()
    assert error < 10
    assert score["mae"] == pytest.approx(error, rel=0.3)
    given = {"input": np.moveaxis(x, 3, 1).astype(np.float32) / 255}
    deployed.assert_close(
        deployed.export(out, tmp_path / "m.onnx").run(None, given)[0][..., 0], found
    )


def test_starting_weights_of_another_task(tmp_path):
    def train(name, y, model, x=IMAGES, **values):
        np.savez(tmp_path / f"{name}.npz", x=x, y=y)
        return rig.train(
            model=model,
            data=tmp_path / f"{name}.npz",
            out=tmp_path / name,
            steps=1,
            json=True,
            **values,
        )

    train("tags", TASKS["tags"][4], "mlp", ROWS)
    assert (
        train("classes", np.arange(COUNT) % 3, "mlp", ROWS, init=tmp_path / "tags").json()[
            "accuracy"
        ]
        is not None
    )
    model = write(tmp_path / "m.toml", layer("convolution", "head", channels="classes", size=1))
    train("two", MASKS % 2, model)
    assert "know 2 of the 6 classes" in train("six", MASKS, model, init=tmp_path / "two").log
