"""Checks that weights match new data by name, and that inputs are read as in training."""

import numpy as np
import pytest

import probe
import rig
import tables
from tables import linear, schema_in, score, tensors_in

Image = pytest.importorskip("PIL.Image")


def marked(label, side=4):
    """An image whose one bright pixel tells its class."""
    return (np.arange(side * side) == label).reshape(side, side).astype("u1") * 255


def write_classes(folder, classes, side=4, copies=1):
    for name, label in classes.items():
        (folder / name).mkdir(parents=True)
        for copy in range(copies):
            Image.fromarray(marked(label, side) | copy).save(folder / name / f"{copy}.png")
    return folder


def stripped(weights, path, prefix=""):
    tensors = probe.safetensors_numpy.load_file(str(weights))
    probe.safetensors_numpy.save_file({prefix + name: t for name, t in tensors.items()}, str(path))
    return path


LEARN = {"lr": 0.1, "epochs": 30, "validation": 0}


def test_folders_that_are_named_by_numbers_match_numbered_classes(tmp_path):
    arrays = tmp_path / "data.npz"
    np.savez(arrays, x=[marked(label) for label in range(12)], y=range(12))
    every = write_classes(tmp_path / "every", {str(label): label for label in range(12)})
    two = write_classes(tmp_path / "two", {"3": 3, "7": 7})
    one = write_classes(tmp_path / "one", {"11": 11})
    for trained_on in arrays, every:
        out = tmp_path / f"run-{trained_on.stem}"
        linear(trained_on, out, **LEARN)
        assert [score(out, data)["correct"] for data in (arrays, every, two, one)] == [12, 12, 2, 1]


def test_init_matches_classes_by_name(tmp_path):
    linear(write_classes(tmp_path / "a", {"cat": 0, "dog": 1}), tmp_path / "first", **LEARN)
    renamed = write_classes(tmp_path / "b", {"dog": 1, "kitten": 0})
    still = {"steps": 1, "lr": 0}
    linear(renamed, tmp_path / "second", init=tmp_path / "first", ranks=3, **still)
    linear(renamed, tmp_path / "fresh", **still)
    first, second, fresh = (
        tensors_in(tmp_path / name / "model.safetensors") for name in ("first", "second", "fresh")
    )
    for name in "head.weight", "head.bias":
        assert second[name] == [first[name][1], fresh[name][1]]


def test_init_matches_columns_by_name_and_keeps_their_scales(tmp_path):
    rows = [[i % 2 * 100 + i, -i, i % 2] for i in range(40)]
    data = tables.write(tmp_path / "a.csv", ["a", "b", "label"], rows)
    linear(data, tmp_path / "first", **LEARN)
    swapped = tables.write(tmp_path / "b.csv", ["label", "b", "a"], [row[::-1] for row in rows[:9]])
    linear(swapped, tmp_path / "second", init=tmp_path / "first", steps=1, lr=0)
    one, other = (
        rig.predictions(tmp_path / name, data, tmp_path / "out.csv") for name in ("first", "second")
    )
    assert one == other
    tables.write(swapped, ["a", "c", "label"], rows)
    assert "has no column 'b'" in probe.refusal(swapped, tmp_path, init=tmp_path / "first")


def test_normalisation_is_no_augmentation_and_follows_the_weights(tmp_path):
    data = write_classes(tmp_path / "data", {"a": 0, "b": 1, "c": 2}, side=8, copies=4)

    def is_normalised(name, **values):
        rig.train(model="resnet20", data=data, out=tmp_path / name, steps=1, **values)
        return bool(schema_in(tmp_path / name / "model.safetensors")["normalization"]["mean"])

    assert is_normalised("plain", no_augment=True)
    assert is_normalised("flip", augment="flip")
    assert not is_normalised("off", no_normalize=True)
    assert not is_normalised("later", init=tmp_path / "off")

    own = tmp_path / "plain/model.safetensors"
    other = write_classes(tmp_path / "other", {"a": 0, "b": 1, "c": 2}, side=8)
    for prefix in "", "module.", "_orig_mod.module.":
        foreign = stripped(own, tmp_path / "foreign.safetensors", prefix)
        assert score(foreign, other, model="resnet20") == score(own, other)
    assert is_normalised("wrapped", init=foreign)
    fewer = write_classes(tmp_path / "fewer", {"b": 1, "c": 2}, side=8)
    [error] = rig.halay("eval", weights=foreign, model="resnet20", data=fewer, status=2).errors
    assert "has 2 named classes, but the weights have 3 without names" in error


@pytest.mark.parametrize(("dtype", "peak", "white"), [("f4", 220, 255), ("u2", 4000, 4095)])
def test_an_arrays_scale_is_decided_once(dtype, peak, white, out, tmp_path):
    x = np.random.default_rng(0).uniform(20, peak, (30, 2, 2)).astype(dtype)
    np.savez(tmp_path / "train.npz", x=x, y=np.arange(30) % 2)
    assert f"pixels are divided by {white}\n" in linear(tmp_path / "train.npz", out, steps=2).log
    head = tensors_in(out / "model.safetensors")
    for samples in x[:1], np.r_[x[:1], x[:1] * 0 + 9000], x[:1] * 0 + 1:
        np.save(tmp_path / "new.npy", samples)
        row = rig.predictions(out, tmp_path / "new.npy", tmp_path / "out.csv", logits=True)[0]
        expected = samples[0].ravel() / white @ head["head.weight"][0] + head["head.bias"][0]
        assert float(row["logit_0"]) == pytest.approx(expected, abs=1e-6)


def test_pixels_of_another_depth_are_not_read_by_the_weights_scale(out, tmp_path):
    x, y = np.array([marked(label) for label in range(4)]), range(4)
    np.savez(tmp_path / "bytes.npz", x=x, y=y)
    deep = tmp_path / "deep.npz"
    np.savez(deep, x=x.astype("u2") * 257, y=y)
    linear(tmp_path / "bytes.npz", out, **LEARN)
    assert "--pixel-max" in rig.halay("eval", weights=out, data=deep, status=2).errors[0]
    assert score(out, deep, pixel_max=65535) == score(out, tmp_path / "bytes.npz")
    assert "divided by 65535" in linear(deep, tmp_path / "later", init=out, steps=1).log


def test_mlp_goes_on_predicting_a_number_from_few_rows(out, tmp_path):
    rows = [[i, 100 + 7 * i] for i in range(40)]
    rig.train(
        model="mlp", data=tables.write(tmp_path / "a.csv", ["x", "label"], rows), out=out, steps=1
    )
    few = tables.write(tmp_path / "b.csv", ["x", "label"], rows[:9])
    assert (
        "target is a number"
        in rig.train(model="mlp", data=few, out=tmp_path / "b", init=out, steps=1).log
    )
