"""Time series, and the layers and losses for targets that are arrays, against PyTorch."""

import copy
import re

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
    SERIES,
    TASKS,
    prepare,
)
from model_files import SGD, layer, take_steps, write
from oracle import torch

safetensors_numpy = pytest.importorskip("safetensors.numpy")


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


def test_a_model_of_patches_takes_whole_images(out, tmp_path):
    rng = np.random.default_rng(1)
    rig.train(**prepare("segmentation", tmp_path), out=out, steps=1)
    x, y = rng.random((3, 12, 20, 2), np.float32), rng.integers(0, 3, (3, 12, 20))
    np.savez(whole := tmp_path / "whole.npz", x=x, y=y)
    twin = oracle.load(copy.deepcopy(TASKS["segmentation"][2]), out / "model.safetensors")
    expected = twin(torch.tensor(x).double()).detach().numpy()
    deployed.assert_close(deployed.predicted(out, whole, tmp_path / "y.npy", logits=True), expected)
    assert (
        rig.halay("eval", weights=out, data=whole, json=True).json()["correct"]
        == (expected.argmax(3) == y).sum()
    )
    session = deployed.export(out, tmp_path / "m.onnx")
    deployed.assert_close(session.run(None, {"input": np.moveaxis(x, 3, 1)})[0], expected)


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
