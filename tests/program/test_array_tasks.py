"""Targets that are arrays, time series, and the layers and losses for them, against PyTorch."""

import copy
import re
from functools import partial

import numpy as np
import pytest

import deployed
import oracle
import rig
from model_files import SGD, Twin, layer, take_steps, write
from oracle import torch

safetensors_numpy = pytest.importorskip("safetensors.numpy")
nn, functional = torch.nn, torch.nn.functional
RANDOM = np.random.default_rng(0)
# Batches of 7, 7 and 2 leave the three ranks uneven shares, and one of them none.
COUNT, BATCH = 16, 7
IMAGES = RANDOM.random((COUNT, 8, 6, 2), np.float32)
SERIES = RANDOM.normal(size=(COUNT, 11, 3)).astype(np.float32)
ROWS = RANDOM.normal(size=(COUNT, 5)).astype(np.float32)


def first(x):
    return x.movedim(-1, 1)


def last(x):
    return x.movedim(1, -1)


def segmentation():
    def forward(m, x):
        down = m.down(first(x)).tanh()
        joined = [m.up(down), functional.interpolate(down, scale_factor=2, mode="bilinear")]
        return last(m.head(torch.cat(joined, 1).sigmoid()))

    layers = [
        layer("convolution", "down", channels=4, stride=2, padding=1),
        layer("tanh", "small"),
        layer("transposed-convolution", "up", channels=5, size=3, padding=1, output_padding=1),
        layer("upsample", "smooth", "small", mode="bilinear"),
        layer("concatenate", None, ["up", "smooth"]),
        layer("sigmoid"),
        layer("convolution", "head", channels="classes", size=1),
    ]
    twin = Twin(
        forward,
        down=nn.Conv2d(2, 4, 3, 2, 1),
        up=nn.ConvTranspose2d(4, 5, 3, 2, 1, 1),
        head=nn.Conv2d(9, 3, 1),
    )
    masks = RANDOM.integers(0, 3, (COUNT, 8, 6), np.uint8)
    return "cross-entropy", layers, twin, IMAGES, masks


def generator():
    def forward(m, x):
        image = m.wide(first(m.spread(x).reshape(-1, 2, 3, 2)))
        return last(functional.interpolate(image, scale_factor=3))

    layers = [
        layer("dense", "spread", outputs=12),
        layer("reshape", shape=[2, -1, 2]),
        layer("transposed-convolution", "wide", channels="classes", bias=False),
        layer("upsample", factor=3),
    ]
    twin = Twin(forward, spread=nn.Linear(5, 12), wide=nn.ConvTranspose2d(2, 3, 2, 2, bias=False))
    return "mse", layers, twin, ROWS, RANDOM.normal(size=(COUNT, 12, 18, 3))


def forecast():
    def forward(m, x):
        return m.head(m.lstm(last(m.filter(first(x))))[0][:, -1])

    layers = [
        layer("convolution-1d", "filter", channels=4, stride=2, padding=3, dilation=2),
        layer("lstm", "lstm", hidden=6, last_only=True),
        layer("dense", "head", outputs="classes"),
    ]
    twin = Twin(
        forward,
        filter=nn.Conv1d(3, 4, 3, 2, 3, 2),
        lstm=nn.LSTM(4, 6, batch_first=True),
        head=nn.Linear(6, 4),
    )
    # halay keeps the sum of the two biases, which therefore moves like one.
    twin.lstm.bias_hh_l0.requires_grad_(False).zero_()
    return "mae", layers, twin, SERIES, RANDOM.normal(size=(COUNT, 4))


def tags():
    layers = [
        layer("convolution-1d", "filter", channels=4, padding="same"),
        layer("global-average-pool"),
        layer("dense", "head", outputs="classes"),
    ]
    twin = Twin(
        lambda m, x: m.head(m.filter(first(x)).mean(2)),
        filter=nn.Conv1d(3, 4, 3, padding=1),
        head=nn.Linear(4, 5),
    )
    return "binary-cross-entropy", layers, twin, SERIES, RANDOM.random((COUNT, 5)) < 0.4


def foreground():
    twin = Twin(lambda m, x: m.head(first(x))[:, 0], head=nn.Conv2d(2, 1, 3, padding=1))
    layers = [layer("convolution", "head", channels="classes", padding="same")]
    return "binary-cross-entropy", layers, twin, IMAGES, RANDOM.random((COUNT, 8, 6))


LOSSES = {
    "cross-entropy": lambda outputs, y: functional.cross_entropy(first(outputs), y.long()),
    "binary-cross-entropy": functional.binary_cross_entropy_with_logits,
    "mse": functional.mse_loss,
    "mae": functional.l1_loss,
}
torch.manual_seed(0)
TASKS = {task.__name__: task() for task in [segmentation, generator, forecast, tags, foreground]}


def prepare(task, folder):
    loss, layers, twin, x, y = TASKS[task]
    np.savez(folder / "data.npz", x=x, y=y)
    model = write(folder / "model.toml", *layers, loss=loss)
    return {
        "model": model,
        "data": folder / "data.npz",
        "init": oracle.save(twin, folder / "init.safetensors"),
    }


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("task", TASKS)
def test_steps_predictions_and_the_export_match_pytorch(task, device, out, tmp_path):
    loss, _, twin, x, y = TASKS[task]
    files = prepare(task, tmp_path)
    env = rig.stand_ins() if device == "cuda" else None
    rig.train(**files, **SGD, out=out, global_batch=BATCH, steps=4, device=device, ranks=3, env=env)

    twin = oracle.load(copy.deepcopy(twin), files["init"])
    before, inputs = oracle.state(twin), torch.tensor(x).double()
    losses = take_steps(twin, LOSSES[loss], inputs, torch.tensor(y).double(), BATCH, 4)
    assert rig.losses(out) == pytest.approx(losses, rel=1e-5)
    trained = oracle.load(copy.deepcopy(twin), out / "model.safetensors")
    assert (
        oracle.beyond(2e-4, oracle.update_errors(before, oracle.state(trained), oracle.state(twin)))
        == {}
    )
    if device == "cuda":
        return

    outputs = deployed.predicted(
        out, files["data"], tmp_path / "out.npy", logits="entropy" in loss, ranks=3
    )
    expected = trained(inputs).detach().numpy()
    assert outputs.shape == expected.shape
    deployed.assert_close(outputs, expected)
    given = np.moveaxis(x, 3, 1) if x.ndim == 4 else x
    deployed.assert_close(
        deployed.export(out, tmp_path / "m.onnx").run(None, {"input": given})[0], outputs
    )


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("task", ["segmentation", "forecast"])
def test_bfloat16_and_recomputing(task, device, tmp_path):
    values = prepare(task, tmp_path) | SGD | {"global_batch": BATCH, "steps": 4, "device": device}
    values["env"] = rig.stand_ins() if device == "cuda" else None
    rig.train(out=tmp_path / "plain", **values)
    rig.train(out=tmp_path / "short", precision="bf16", recompute=True, **values)
    plain, short = rig.losses(tmp_path / "plain"), rig.losses(tmp_path / "short")
    assert short != plain
    assert short == pytest.approx(plain, rel=5e-3)


def test_slices_give_a_unet_the_same_bits_on_any_rank_count(tmp_path):
    np.savez(tmp_path / "data.npz", x=IMAGES[:, :, :4], y=TASKS["segmentation"][4][:, :, :4])
    values = {
        "model": rig.EXAMPLES / "unet.toml",
        "data": tmp_path / "data.npz",
        "slices": 3,
        "steps": 3,
        "global_batch": 7,
    }
    values |= {"class_weights": "balanced", "label_smoothing": 0.1, "augment": "flip"}
    rig.train(out=tmp_path / "one", threads=2, **values)
    rig.train(out=tmp_path / "three", ranks=3, **values)
    assert rig.metrics(tmp_path / "one", "eval") == rig.metrics(tmp_path / "three", "eval")


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_flip_mirrors_the_mask_and_its_values_come_back(device, out, tmp_path):
    """Only masks that follow their images let a model of single pixels get every pixel right."""
    masks = RANDOM.choice(np.array([0, 100, 255], np.uint8), (40, 4, 6))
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


def test_built_in_models_take_several_labels_or_numbers(tmp_path):
    np.savez(tmp_path / "tags.npz", x=IMAGES, y=TASKS["tags"][4])
    rig.train(data=tmp_path / "tags.npz", out=tmp_path / "tags", steps=1)
    rows = rig.predictions(tmp_path / "tags", tmp_path / "tags.npz", tmp_path / "tags.csv")
    assert [[int(row[f"prediction_{k}"]) for k in range(5)] for row in rows] == [
        [float(row[f"p_{k}"]) > 0.5 for k in range(5)] for row in rows
    ]

    targets = ROWS[:, :2] * [1e-6, 1e4] + [0, 1e6]
    np.savez(tmp_path / "numbers.npz", x=ROWS, y=targets)
    rig.train(
        model="mlp",
        data=tmp_path / "numbers.npz",
        out=tmp_path / "numbers",
        epochs=150,
        validation=0,
    )
    found = deployed.predicted(
        tmp_path / "numbers", tmp_path / "numbers.npz", tmp_path / "numbers.npy"
    )
    assert (np.abs(found - targets).max(0) < 0.05 * targets.std(0)).all()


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


def test_bench_train_times_a_unet():
    outcome = rig.halay(
        "bench", "train", model=rig.EXAMPLES / "unet.toml", sample="8x8x3", steps=1, batch=2
    )
    assert re.search("samples/s", outcome.out)


@pytest.mark.parametrize("task", TASKS)
def test_weights_from_pytorch_predict_arrays(task, tmp_path):
    loss, _, twin, x, _ = TASKS[task]
    files = prepare(task, tmp_path)
    np.save(tmp_path / "x.npy", x)
    model = files["model"]
    # Only a head that has a row for each output tells how many there are.
    model.write_text(
        model.read_text().replace('"classes"', "3" if task == "generator" else '"classes"')
    )
    found = deployed.predicted(
        files["init"], tmp_path / "x.npy", tmp_path / "y.npy", model=model, logits="entropy" in loss
    )
    deployed.assert_close(found, twin(torch.tensor(x)).detach().numpy())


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
    x = RANDOM.integers(0, 256, (COUNT, 8, 6, 1), np.uint8)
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


def test_a_model_of_patches_takes_whole_images(out, tmp_path):
    rig.train(**prepare("segmentation", tmp_path), out=out, steps=1)
    x, y = RANDOM.random((3, 12, 20, 2), np.float32), RANDOM.integers(0, 3, (3, 12, 20))
    np.savez(whole := tmp_path / "whole.npz", x=x, y=y)
    twin = oracle.load(copy.deepcopy(TASKS["segmentation"][2]), out / "model.safetensors")
    expected = twin(torch.tensor(x).double()).detach().numpy()
    deployed.assert_close(deployed.predicted(out, whole, tmp_path / "y.npy", logits=True), expected)
    assert (
        rig.halay("eval", weights=out, data=whole, json=True).json()["correct"]
        == (expected.argmax(3) == y).sum()
    )


def test_an_mlp_from_pytorch_predicts_several_numbers(out, tmp_path):
    np.savez(data := tmp_path / "data.npz", x=ROWS, y=ROWS[:, :2])
    rig.train(model="mlp", data=data, out=out, prepare="none", steps=1)
    safetensors_numpy.save_file(
        safetensors_numpy.load_file(out / "model.safetensors"),
        bare := tmp_path / "bare.safetensors",
    )
    found = deployed.predicted(
        bare, data, tmp_path / "a.npy", model="mlp", prepare="none", target="number"
    )
    assert (found == deployed.predicted(out, data, tmp_path / "b.npy")).all()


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


def test_a_model_file_can_ask_for_sequences(out, tmp_path):
    np.savez(tmp_path / "data.npz", x=SERIES * 1000, y=np.arange(COUNT) % 2)
    model = write(
        tmp_path / "m.toml",
        layer("global-average-pool"),
        layer("dense", outputs=2),
        input="sequences",
    )
    assert (
        "samples of 11x3\n"
        in rig.train(model=model, data=tmp_path / "data.npz", out=out, steps=1).log
    )
