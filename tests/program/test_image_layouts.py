"""Tests the folder layouts of published image sets, and transparent or 16-bit images."""

import json
import tarfile

import numpy as np
import pytest

import probe
import rig
from pictures import pictures, write_npz
from tables import linear, schema_in, score

Image = pytest.importorskip("PIL.Image")


def fill(root, *folders, count=3):
    generator = np.random.default_rng(0)
    for folder in folders:
        (root / folder).mkdir(parents=True)
        for index in range(count):
            pixels = generator.integers(0, 256, (4, 4), "u1")
            Image.fromarray(pixels).save(root / folder / f"{index}.png")
    return root


def with_classes(*splits):
    return [f"{split}/{name}" for split in splits for name in ("cat", "dog")]


LAYOUTS = {
    "sets": (with_classes("training_set", "test_set"), "6 training and 6 test"),
    "wrapped": (with_classes("seg_train/seg_train", "seg_test/seg_test"), "6 training and 6 test"),
    "inner": (with_classes("train_test/train", "train_test/test"), "6 training and 6 test"),
    "three": (with_classes("Train", "Valid", "Test"), "6 training, 6 validation and 6 test"),
    "imagenet": ([*with_classes("train", "val"), "test"], "6 training and 6 validation"),
    "unknown": ([*with_classes("train", "val"), "test/unknown"], "6 training and 6 validation"),
    "samples": ([*with_classes("train", "test"), "to_predict"], "6 training and 6 test"),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_splits_are_found_under_their_usual_names(name, out, tmp_path):
    folders, expected = LAYOUTS[name]
    data = fill(tmp_path / "data", *folders)
    log = linear(data, out, steps=1).log
    assert f"{expected} samples" in log
    assert "2 classes: cat, dog\n" in log
    assert score(out, data)["samples"] == 6
    has_unlabelled_test = name in ("imagenet", "unknown")
    data = data / "train_test" if name == "inner" else data
    assert len(rig.predictions(out, data, tmp_path / "out.csv")) == (
        3 if has_unlabelled_test else 6
    )


@pytest.mark.parametrize(
    "folders",
    [
        ["bus", "car", "train"],
        ["invalid", "valid"],
        ["freight_train", "steam_train"],
        [f"{name}/{name}{part}" for name in ("bus", "car", "train") for part in "12"],
    ],
)
def test_a_class_may_have_a_splits_name(folders, out, tmp_path):
    data = fill(tmp_path / "data", *folders)
    linear(data, out, steps=1)
    classes = sorted({folder.split("/")[0] for folder in folders})
    assert schema_in(out / "model.safetensors")["class_names"] == classes
    assert len(rig.predictions(out, data, tmp_path / "out.csv")) == 3 * len(folders)


def test_loose_images_beside_a_folder_with_a_splits_name_are_predicted(out, tmp_path):
    linear(fill(tmp_path / "data", "a", "b"), out, steps=1)
    photos = fill(fill(tmp_path, "photos") / "photos", "test_shots")
    assert len(rig.predictions(out, photos, tmp_path / "out.csv")) == 6


@pytest.mark.parametrize("others", [["holdout"], ["eval", "extra"]])
def test_folders_that_could_be_splits_or_classes_are_refused(others, tmp_path):
    data = fill(tmp_path / "data", *with_classes("train", *others))
    assert "'train' may be a split or a class" in probe.refusal(data, tmp_path)


@pytest.mark.parametrize("name", ["cat/a.heif", "cat/a.jp2", "cat/gif", "frog/a.xyz"])
def test_no_image_is_left_out_in_silence(name, out, tmp_path):
    data = fill(tmp_path / "data", "cat", "dog")
    (data / "cat/0.png").rename(data / "cat/.0.png")
    assert "such as .0.png" in linear(data, out, steps=1).log
    (data / name).parent.mkdir(exist_ok=True)
    (data / name).write_bytes(b"GIF89a" * 9)
    assert f"{data / name}: is not a JPEG or PNG image" in probe.refusal(data, tmp_path)


def samples_as_trained(images, tmp_path):
    """Trains on `images`, and returns the model's input for the first image, channels first."""
    for index, image in enumerate(images):
        (tmp_path / f"data/{index % 2}").mkdir(parents=True, exist_ok=True)
        image.save(tmp_path / f"data/{index % 2}/{index:04}.png", **image.info)
    values = {
        "optimizer": "sgd",
        "steps": 1,
        "global_batch": 1,
        "no_shuffle": True,
        "validation": 0,
    }
    for rate in 0, 1:
        linear(tmp_path / "data", tmp_path / f"rate{rate}", lr=rate, ranks=3, **values)
    before, after = (
        probe.safetensors_numpy.load_file(str(tmp_path / f"rate{rate}/model.safetensors"))
        for rate in (0, 1)
    )
    # A dense layer's weight gradient is its input times its bias gradient.
    change = {name: (after[name] - before[name])[0] for name in before}
    return change["head.weight"] / change["head.bias"]


STROKE = np.eye(4, dtype="u1")


@pytest.mark.parametrize(("inks", "ground"), [((0, 0), 255), ((255, 255), 0), ((0, 255), 128)])
def test_a_drawing_shows_against_its_transparent_background(inks, ground, tmp_path):
    images = [Image.fromarray(np.dstack([STROKE * 0 + ink] * 3 + [STROKE * 255])) for ink in inks]
    expected = np.where(STROKE, inks[0], ground).ravel() / 255
    assert samples_as_trained(images, tmp_path) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("peak", "white"), [(100, 255), (4001, 4095), (65535, 65535)])
def test_sixteen_bits_are_kept_and_scaled_by_their_range(peak, white, tmp_path):
    pixels = np.linspace(1, peak, 16).astype("u2").reshape(4, 4)
    found = samples_as_trained([Image.fromarray(pixels), Image.fromarray(pixels.T)], tmp_path)
    assert found == pytest.approx(pixels.ravel() / white, abs=2e-6)


def test_a_png_is_turned_upright(tmp_path):
    pixels = np.arange(6, dtype="u1").reshape(2, 3) * 40
    turned, exif = Image.fromarray(pixels), Image.Exif()
    exif[0x0112] = 6
    turned.info["exif"] = exif.tobytes()
    expected = np.rot90(pixels, -1).ravel() / 255
    assert samples_as_trained([turned, turned], tmp_path) == pytest.approx(expected, abs=1e-5)


def test_one_coloured_image_among_many_keeps_its_colour(tmp_path):
    images = [Image.new("RGB", (2, 2), (9, 9, 9))] * 1200
    images[2] = Image.new("RGB", (2, 2), "red")
    assert len(samples_as_trained(images, tmp_path)) == 2 * 2 * 3


@pytest.mark.parametrize(("size", "shape"), [((400, 40), "32x320x1"), ((300, 300), "32x32x1")])
def test_large_images_of_one_shape_keep_it(size, shape, out, tmp_path):
    for name in "a", "b":
        (tmp_path / "data" / name).mkdir(parents=True)
        Image.new("L", size).save(tmp_path / "data" / name / "0.png")
    log = rig.train(model="cifar-cnn", data=tmp_path / "data", out=out, steps=1).log
    assert f"samples of {shape}\n" in log


def test_copies_of_an_image_are_held_out_together_and_every_class_is_there(out, tmp_path):
    data = fill(tmp_path / "data", "common", count=60)
    for path in list((data / "common").iterdir()):
        path.with_name(f"copy of {path.name}").write_bytes(path.read_bytes())
    (data / "rare").mkdir()
    for shade in 1, 2:
        Image.new("L", (4, 4), shade).save(data / f"rare/{shade}.png")
    linear(data, out, steps=1, ranks=3)
    counts = json.loads((out / "confusion.json").read_text())["counts"]
    assert (sum(counts[:2]) % 2, sum(counts[2:])) == (0, 1)

    Image.new("L", (4, 4), 3).save(data / "rare/1.png")
    assert "but this run began on" in linear(data, out, steps=2, status=2).errors[0]


def test_cifar_100_reads_as_the_same_arrays_do(tmp_path):
    x, y = pictures(30)[0], np.arange(30, dtype="u1") * 3
    clean = probe.trained(write_npz(tmp_path / "clean.npz", x, y, test=6), tmp_path, classes=100)
    records = np.c_[y // 5, y, x.transpose(0, 3, 1, 2).reshape(30, -1)]
    folder = tmp_path / "cifar-100-binary"
    folder.mkdir()
    records[:24].tofile(folder / "train.bin")
    records[24:].tofile(folder / "test.bin")
    (folder / "fine_label_names.txt").write_text("".join(f"c{i}\n" for i in range(100)))
    with tarfile.open(tmp_path / "cifar.tar.gz", "w:gz") as archive:
        archive.add(folder, folder.name)
    assert (
        probe.trained(folder, tmp_path)
        == probe.trained(tmp_path / "cifar.tar.gz", tmp_path)
        == clean
    )
    assert schema_in(tmp_path / "run-1/model.safetensors")["class_names"][99] == "c99"


def test_only_data_that_allows_it_is_mirrored_and_cifar_must_be_whole(tmp_path):
    x, y = pictures(4)
    (tmp_path / "cifar").mkdir()
    for number in 1, 2:
        np.c_[y, x.reshape(4, -1)].tofile(tmp_path / f"cifar/data_batch_{number}.bin")
    other = write_npz(tmp_path / "other.npz", x, y, test=1)
    for data, augment in [(tmp_path / "cifar", "crop,flip,normalize"), (other, "crop,normalize")]:
        rig.train(model="resnet20", data=data, out=tmp_path / f"run-{data.stem}", steps=1)
        assert rig.settings(tmp_path / f"run-{data.stem}")["augment"] == augment
    (tmp_path / "cifar/data_batch_2.bin").rename(tmp_path / "cifar/data_batch_4.bin")
    message = probe.refusal(tmp_path / "cifar", tmp_path)
    assert message.endswith("it has no data_batch_2.bin or data_batch_3.bin")
