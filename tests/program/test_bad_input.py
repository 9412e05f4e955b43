"""Bad input must give status 2 on every rank and one message with the cause, and write nothing."""

import gzip
import json
import shutil

import numpy as np
import pytest

import rig
from idx_files import TEST_IMAGES, TEST_LABELS, TRAIN_IMAGES, TRAIN_LABELS, encode

safetensors_numpy = pytest.importorskip("safetensors.numpy")

HTML = b"<!DOCTYPE html>\n<html><body>404 Not Found</body></html>"
BAD_FILES = {
    "cut-off gzip": (TRAIN_IMAGES, lambda good: gzip.compress(good)[:-200], "gzip data is cut off"),
    "gzip without its end": (TRAIN_LABELS, lambda good: gzip.compress(good)[:-4], "cut off"),
    "gzip with a wrong sum": (
        TEST_IMAGES,
        lambda good: gzip.compress(good)[:-8] + bytes(8),
        "damaged",
    ),
    "HTML": (TEST_IMAGES, lambda _: HTML, "an HTML page"),
    "empty": (TRAIN_LABELS, lambda _: b"", "it is empty"),
    "counts that disagree": (TRAIN_LABELS, lambda _: encode(np.zeros(49)), "holds 49 labels, but"),
    "short file": (TRAIN_IMAGES, lambda good: good[:-1], "claims 50x7x7 values"),
    "long file": (TRAIN_IMAGES, lambda good: good + b"\0", "more than the 50x7x7"),
    "huge claim": (TRAIN_IMAGES, lambda _: encode(np.zeros(9), [2**32 - 1] * 3), "holds only 9"),
    "label out of range": (TEST_LABELS, lambda good: good[:-1] + b"\xc8", "label 200 at index 10"),
    "labels for images": (TRAIN_IMAGES, lambda _: encode(np.zeros(50)), "not count x height"),
    "other image size": (TEST_IMAGES, lambda _: encode(np.zeros((11, 8, 8))), "are 8x8x1, but"),
}


def train_line(data, out, *more):
    return ["train", "--model", "mnist-cnn", "--data", data, "--out", out, "--steps", 1, *more]


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_data_file(case, tiny_data, out):
    name, spoil, cause = BAD_FILES[case]
    (tiny_data / name).write_bytes(spoil((tiny_data / name).read_bytes()))
    message = rig.refusal(*[train_line(tiny_data, out)] * 3)
    assert message.startswith(str(tiny_data / name))
    assert cause in message
    assert not out.exists()


@pytest.mark.parametrize("bad_rank", [0, 2])
def test_a_bad_file_on_one_rank_only(bad_rank, tiny_data, out, tmp_path):
    bad = shutil.copytree(tiny_data, tmp_path / "bad")
    (bad / TRAIN_IMAGES).write_bytes(HTML)
    message = rig.refusal(*[train_line(bad if r == bad_rank else tiny_data, out) for r in range(3)])
    assert message.startswith(f"rank {bad_rank} on ")
    assert f"{bad / TRAIN_IMAGES}: is not an IDX file" in message
    assert not out.exists()


def test_ranks_with_different_data_or_flags(tiny_data, out, tmp_path):
    other = shutil.copytree(tiny_data, tmp_path / "other")
    (other / TRAIN_LABELS).write_bytes(encode(np.arange(50) % 10))
    line = train_line(tiny_data, out)
    assert "disagree on the training data" in rig.refusal(line, line, train_line(other, out))
    assert "disagree on --lr" in rig.refusal(line, [*line, "--lr", 0.5], line)
    assert not out.exists()


def test_missing_data(tiny_data, out, tmp_path):
    assert "nowhere: cannot open" in rig.refusal(*[train_line(tmp_path / "nowhere", out)] * 2)
    (tiny_data / TEST_LABELS).unlink()
    assert f"has no {TEST_LABELS} beside it" in rig.refusal(*[train_line(tiny_data, out)] * 2)


BAD_WEIGHTS = {
    "wrong shape": (
        {"fc2.weight": np.zeros((10, 1000), np.float32)},
        "tensor fc2.weight has shape 10x1000, but the model needs 10x1024",
    ),
    "missing": ({"conv1.bias": None}, "tensor conv1.bias is missing"),
    "extra": ({"fc3.bias": np.zeros(1, np.float32)}, "tensor fc3.bias has no place in mnist-cnn"),
    "not finite": (
        {"fc2.bias": np.full(10, np.nan, np.float32)},
        "tensor fc2.bias holds NaN or infinity",
    ),
}


@pytest.mark.parametrize("case", BAD_WEIGHTS)
def test_bad_weights(case, tiny_data, out, tmp_path):
    changes, cause = BAD_WEIGHTS[case]
    rig.train(data=tiny_data, out=tmp_path / "source", steps=1)
    tensors = safetensors_numpy.load_file(str(tmp_path / "source/model.safetensors")) | changes
    path = tmp_path / "bad.safetensors"
    safetensors_numpy.save_file({k: v for k, v in tensors.items() if v is not None}, str(path))

    assert rig.refusal(*[train_line(tiny_data, out, "--init", path)] * 3) == f"{path}: {cause}"
    assert not out.exists()
    scoring = ["eval", "--weights", path, "--model", "mnist-cnn", "--data", tiny_data]
    assert rig.refusal(*[scoring] * 3) == f"{path}: {cause}"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--epoch", 2], "train has no flag --epoch; did you mean --epochs?"),
        (["--lr", "fast"], "--lr takes a number, not 'fast'"),
        (["--lr", "nan"], "--lr takes a number, not 'nan'"),
        (["--lr"], "--lr needs a value"),
        (["--batch", "0"], "--batch must be at least 1, not 0"),
        (["--batch", "1.5"], "--batch takes a whole number, not '1.5'"),
        (["--batch", 1, "--global-batch", 2], "--batch and --global-batch both set the batch"),
        (["--optimizer", "lion"], "--optimizer takes sgd, rmsprop, adam or adamw, not 'lion'"),
        (["--model", "no\x1b[2Jsuch"], "not 'no\\x1b[2Jsuch'"),
        (["stray"], "unexpected argument 'stray'"),
    ],
)
def test_a_bad_flag(words, expected, tiny_data, out):
    assert expected in rig.refusal(*[train_line(tiny_data, out, *words)] * 3)
    assert not out.exists()


def test_an_out_that_holds_another_models_run(tiny_data, out):
    rig.run([rig.BUILD / "examples/own_loop", tiny_data, out])
    before = rig.contents(out)
    message = rig.refusal(*[train_line(tiny_data, out)] * 3)
    assert message.startswith(f"{out}: holds a run of model small-cnn, not mnist-cnn")
    assert rig.contents(out) == before


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("model.safetensors", "weights", "would be overwritten"),
        ("metrics.jsonl", "{}\n", "would be overwritten"),
        ("run.json", json.dumps({"model": "other"}), "holds a run of model other"),
        ("checkpoints/step-3.safetensors", "junk", "no whole checkpoint is left"),
    ],
)
def test_an_out_that_holds_something_else(name, content, cause, tiny_data, out):
    (out / name).parent.mkdir(parents=True)
    (out / name).write_text(content)
    assert cause in rig.refusal(*[train_line(tiny_data, out)] * 2)
    assert rig.contents(out) == {out / name: content.encode()}


def test_an_out_that_cannot_be_made(tiny_data):
    under_a_file = tiny_data / TRAIN_IMAGES / "run"
    assert "cannot make this folder" in rig.refusal(*[train_line(tiny_data, under_a_file)] * 2)


def test_mpirun_passes_status_2_on():
    assert rig.halay("train", ranks=3, status=2).errors == ["--model is required"]
