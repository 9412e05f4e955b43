"""halay.train and halay.Model in one process, against the commands and PyTorch."""

import io
import os
import pickle
import signal
import threading

import numpy as np
import pandas
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from PIL import Image

import halay
import jobs
import rig
import twins
from idx_files import TRAIN_IMAGES, TRAIN_LABELS, fashion
from pictures import pictures

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 4)) * [1, 10, 100, 1000]
CLASSES = (X[:, 0] > 0) + (X[:, 1] > 0) * 1
IMAGES, LABELS = fashion(TRAIN_IMAGES)[:40], fashion(TRAIN_LABELS)[:40]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


def tensors_of(model, tmp_path):
    model.save(tmp_path / "saved.safetensors")
    return safetensors.numpy.load_file(tmp_path / "saved.safetensors")


def assert_same_tensors(found, expected):
    assert found.keys() == expected.keys()
    assert all(np.array_equal(found[name], expected[name]) for name in found)


def png(image):
    Image.fromarray(image).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


TASKS = {
    "classes": ("mlp", X, CLASSES * 2 - 1),
    "a number": ("mlp", X, X[:, 3] * 3 + 50_000),
    "numbers": ("mlp", X, X[:, 2:] + 500),
    "yes or no": ("mlp", X, X[:, :3] > 0),
    "images": ("mnist-cnn", IMAGES, LABELS),
    "masks": (rig.EXAMPLES / "unet.toml", IMAGES, (IMAGES > 100) * 255),
}


@pytest.mark.parametrize("task", TASKS)
def test_the_commands_give_the_same_bits_and_predictions(task, out, tmp_path):
    name, x, y = TASKS[task]
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data/x_train.npy", x)
    np.save(tmp_path / "data/y_train.npy", y)
    rig.train(model=name, data=tmp_path / "data", out=out, epochs=2, global_batch=16)
    model = halay.train(name, x, y, epochs=2, global_batch=16)
    expected = safetensors.numpy.load_file(out / "model.safetensors")
    assert_same_tensors(tensors_of(model, tmp_path), expected)
    scores = [each["validation"]["loss"] for each in model.history]
    assert scores == [each["loss"] for each in rig.metrics(out, "eval")]

    def predicted(**flags):
        files = {"weights": tmp_path / "saved.safetensors", "data": tmp_path / "data/x_train.npy"}
        rig.halay("predict", out=tmp_path / "found.npy", **files, **flags)
        return np.load(tmp_path / "found.npy")

    is_number = "number" in task
    assert model.predict(x) == pytest.approx(predicted(top=not is_number and 1), rel=1e-5)
    assert model.predict(x[:0]).shape == (0, *y.shape[1:])
    if not is_number:
        assert model.probabilities(x) == pytest.approx(predicted(), abs=1e-5)


def test_outputs_and_features_are_pytorchs(tmp_path):
    twin = twins.mnist_cnn().eval()
    safetensors.torch.save_file(twin.state_dict(), tmp_path / "twin.safetensors")
    model = halay.Model.load(tmp_path / "twin.safetensors", "mnist-cnn", input_shape=(28, 28, 1))
    # These are more than one batch, and no power of two.
    images = fashion(TRAIN_IMAGES)[:133]
    inputs = torch.tensor(images)[:, None] / 255
    assert model.outputs(images) == pytest.approx(twin(inputs).detach().numpy(), abs=1e-5)
    assert model.features(images) == pytest.approx(twin[:-1](inputs).detach().numpy(), abs=1e-5)
    first = twin[0](inputs[:2]).permute(0, 2, 3, 1).detach().numpy()
    assert model.features(list(map(png, images[:2])), "conv1") == pytest.approx(first, abs=1e-5)
    copy = pickle.loads(pickle.dumps(model))
    assert np.array_equal(copy.outputs(images.reshape(-1, 784)), model.outputs(images))


def test_image_files_train_as_a_folder_does(out, tmp_path):
    images, labels = pictures(20, side=12)
    names = np.array(["cat", "dog"])[np.sort(labels % 2)]
    for number, name in enumerate(names):
        (tmp_path / "data" / name).mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / name / f"{number:02}.png").write_bytes(png(images[number]))
    rig.train(model="cifar-cnn", data=tmp_path / "data", out=out, epochs=1, image_size=20)
    model = halay.train("cifar-cnn", list(map(png, images)), names, epochs=1, image_size=20)
    expected = safetensors.numpy.load_file(out / "model.safetensors")
    assert_same_tensors(tensors_of(model, tmp_path), expected)
    assert list(halay.Model.load(out).classes) == ["cat", "dog"]


def test_every_form_of_an_array_gives_the_same_model(tmp_path):
    x = X.round() + 0.0  # Whole numbers have no -0.
    expected = tensors_of(halay.train("mlp", x, CLASSES, epochs=1), tmp_path)
    np.save(tmp_path / "x.npy", x)
    table = pandas.DataFrame(x).astype({0: int, 1: object})
    strided = np.repeat(x, 2, axis=1)[:, ::2]
    forms = [x.tolist(), np.asfortranarray(x), x.astype(">i4"), strided, table, torch.tensor(x)]
    for form in [*forms, np.load(tmp_path / "x.npy", "r"), pandas.Series(list(x))]:
        model = halay.train("mlp", form, pandas.Series(CLASSES), epochs=1)
        assert_same_tensors(tensors_of(model, tmp_path), expected)


@pytest.mark.parametrize("labels", [["1", "2", "3"], [1, 2, 3], [-1.0, 0.0, 4.0], ["a", "é", "猫"]])
def test_predictions_are_labels_of_the_given_kind(labels, out):
    halay.train("mlp", X, pandas.Series(labels)[CLASSES], epochs=1, out=out)
    assert halay.Model.load(out).classes.tolist() == labels


def test_labels_in_bytes_are_names():
    labels = [[b"cat", b"dog", "é".encode()][each] for each in CLASSES]
    assert halay.train("mlp", X, labels, epochs=1).classes.tolist() == ["cat", "dog", "é"]


def test_a_rows_prediction_does_not_depend_on_the_other_rows():
    model = halay.train("mlp", IMAGES / 255, LABELS, epochs=1)
    mixed = np.stack([IMAGES[0] / 255, IMAGES[0] / 1])
    assert model.outputs(mixed) == pytest.approx(model.outputs(IMAGES[[0, 0]]), abs=1e-5)


def test_a_validation_pair_and_early_stopping(out, tmp_path):
    # The validation labels are the opposite, so the first epoch is the best.
    pair = X, 2 - CLASSES
    model = halay.train("mlp", X, CLASSES, validation=pair, early_stop=2, metric="loss", out=out)
    assert [each["validation"]["samples"] for each in model.history] == [60] * 3
    expected = safetensors.numpy.load_file(out / "best.safetensors")
    assert_same_tensors(tensors_of(model, tmp_path), expected)


def test_ctrl_c_saves_and_the_same_call_resumes(tmp_path):
    settings = {"epochs": 3, "global_batch": 2}
    whole = halay.train("mnist-cnn", IMAGES, LABELS, **settings)
    out, handler = tmp_path / "run", signal.signal(signal.SIGINT, signal.default_int_handler)

    def interrupt(steps):
        jobs.eventually(lambda: jobs.steps_in(out) > steps)
        os.kill(os.getpid(), signal.SIGINT)

    # The second interrupt must count as a first one again, or it would end this process.
    for _ in range(2):
        threading.Thread(target=interrupt, args=[jobs.steps_in(out)]).start()
        with pytest.raises(KeyboardInterrupt):
            halay.train("mnist-cnn", IMAGES, LABELS, out=out, **settings)
    resumed = halay.train("mnist-cnn", IMAGES, LABELS, out=out, **settings)
    assert_same_tensors(tensors_of(resumed, tmp_path), tensors_of(whole, tmp_path))
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, handler)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"epoch": 1}, "epoch is not a setting; did you mean epochs"),
        ({"lr": -1}, "^lr must be at least 0"),
        ({"data": "x.csv"}, "data is a flag of the command alone"),
        ({"model": "gpt-mini"}, "gpt-mini reads text"),
        ({"x": X[:0], "y": []}, ": is empty"),
        ({"x": X[1:]}, "^y: is 60, but there are 59 samples"),
        ({"x": np.where(X > 2000, np.nan, X)}, r"^x: row \d+ holds nan"),
        ({"x": np.ma.masked_less(X, 0)}, "x has masked values"),
        ({"x": [[1, 2], [3]]}, "x is no array of one shape"),
        ({"x": X * 1j}, "not an array of complex128"),
        ({"x": "x.csv"}, "not a str"),
        ({"y": CLASSES + 2**60}, "y has a label beyond"),
        ({"y": ["a", None] * 30}, "y is no array .* NoneType, str"),
        ({"y": ["a", float("nan")] * 30}, "y is no array .* float, str"),
        ({"x": [png(IMAGES[0]), b"text"] * 30}, r"^x\[\d+\]: "),
    ],
)
def test_bad_input_is_named(changes, cause):
    with pytest.raises(ValueError, match=cause):
        halay.train(**{"model": "mlp", "x": X, "y": CLASSES, "epochs": 1} | changes)


def test_bad_input_to_a_model_is_named(tmp_path):
    model = halay.train("mlp", X, X[:, 0], epochs=1)
    with pytest.raises(ValueError, match="3 columns"):
        model.predict(X[:, :3])
    with pytest.raises(ValueError, match="no probabilities"):
        model.probabilities(X)
    with pytest.raises(ValueError, match=r"^device takes"):
        model.configure("tpu")
    safetensors.torch.save_file({"a": torch.zeros(1)}, tmp_path / "other.safetensors")
    with pytest.raises(ValueError, match="does not say which model it is for; give model"):
        halay.Model.load(tmp_path / "other.safetensors")
