"""Compares halay's reading of image folders with Pillow's, and tests `predict` on them."""

import struct

import numpy as np
import pytest

import probe
import rig
from pictures import pictures, write_npz

Image = pytest.importorskip("PIL.Image")
ImageOps = pytest.importorskip("PIL.ImageOps")

SIDE = 8
SHAPE = [SIDE, SIDE, 3]


def write_folder(folder, names=("ant", "bee", "cow"), test="test"):
    """Writes 18 training and 6 test pictures, in the order in which halay reads them."""
    images, _ = pictures(24, SIDE)
    labels = np.r_[np.arange(18) // 6, np.arange(6) // 2]
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        path = folder / ("train" if index < 18 else test) / names[label] / f"{index:02}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return images, labels


@pytest.mark.parametrize("cache", [{}, {"cache_mib": 0}])
def test_a_folder_with_stray_files_reads_as_the_same_arrays_do(cache, tmp_path):
    data = tmp_path / "data"
    arrays = write_npz(tmp_path / "clean.npz", *write_folder(data), test=6)
    for stray in [".DS_Store", "train/.DS_Store", "train/ant/._00.png", "train/bee/Thumbs.db"]:
        (data / stray).write_bytes(b"\0\5\x16\7")
    (data / "train/.ipynb_checkpoints").mkdir()
    (data / "train/ant/01.png").rename(data / "train/ant/01.JPG")
    (data / "train/ant/02.png").rename(data / "train/ant/02")
    assert probe.trained(data, tmp_path, ranks=3, **cache) == probe.trained(
        arrays, tmp_path, ranks=3
    )


def test_every_kind_of_image_decodes_as_in_pillow(tmp_path):
    picture = Image.fromarray(pictures(1, SIDE)[0][0])
    folder = tmp_path / "images"
    folder.mkdir()
    for mode in ["RGB", "RGBA", "L", "LA", "P", "1"]:
        picture.convert(mode).save(folder / f"{mode}.png")
    picture.convert("L").save(folder / "grey.jpeg")
    picture.convert("CMYK").save(folder / "print.jpg")
    picture.save(folder / "plain.jpg")
    picture.save(folder / "progressive.png", "JPEG", progressive=True)
    expected = {path.name: Image.open(path).convert("RGB") for path in folder.iterdir()}

    Image.fromarray(np.array(picture.convert("L"), np.uint16) * 257).save(folder / "deep.png")
    expected["deep.png"] = expected["L.png"]
    turned = Image.Exif()
    turned[0x0112] = 6
    picture.save(folder / "turned.jpg", exif=turned)
    expected["turned.jpg"] = expected["plain.jpg"].rotate(-90)

    found = probe.samples(folder, SHAPE, tmp_path) * 255
    for name, pixels in zip(sorted(expected), found, strict=True):
        assert np.abs(pixels - np.array(expected[name])).max() < 1.01, name


def exif_with(orientation, byte_order):
    mark = {"<": b"II", ">": b"MM"}[byte_order]
    directory = struct.pack(f"{byte_order}HHHIHHI", 1, 0x0112, 3, 1, orientation, 0, 0)
    return b"Exif\0\0" + mark + struct.pack(f"{byte_order}HI", 42, 8) + directory


@pytest.mark.parametrize("kind", ["jpg", "png"])
def test_exif_turns_an_image_as_in_pillow_unless_it_is_cut_off(kind, tmp_path):
    picture = Image.fromarray(pictures(1, SIDE)[0][0])
    folder = tmp_path / "images"
    folder.mkdir()
    expected = {}
    for index, byte_order in enumerate("<>"):
        for orientation in range(1, 9):
            path = folder / f"{index}-{orientation}.{kind}"
            picture.save(path, exif=exif_with(orientation, byte_order))
            expected[path.name] = ImageOps.exif_transpose(Image.open(path))
    picture.save(folder / f"cut.{kind}", exif=exif_with(6, "<")[:20])
    expected[f"cut.{kind}"] = expected[f"0-1.{kind}"]

    found = probe.samples(folder, SHAPE, tmp_path) * 255
    for name, pixels in zip(sorted(expected), found, strict=True):
        assert np.abs(pixels - np.array(expected[name])).max() < 1.01, name


def test_other_sizes_are_cropped_to_the_middle_and_scaled_as_in_pillow(tmp_path):
    large = Image.fromarray(pictures(1, 60)[0][0])
    folder = tmp_path / "images"
    folder.mkdir()
    expected = []
    for index, (width, height) in enumerate([(60, 40), (21, 33), (5, 5)]):
        picture = large.crop((0, 0, width, height))
        picture.save(folder / f"{index}.png")
        side = min(width, height)
        left, top = (width - side) // 2, (height - side) // 2
        middle = (left, top, left + side, top + side)
        expected.append(np.array(picture.resize((SIDE, SIDE), Image.BILINEAR, middle)))
    assert (
        np.abs(probe.samples(folder, SHAPE, tmp_path, image_size=SIDE) * 255 - expected).max() < 1.5
    )


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF"])
def test_a_cut_off_image_is_refused_by_name(kind, tmp_path):
    images, _ = write_folder(tmp_path / "data")
    path = tmp_path / "data/test/bee/20.png"
    Image.fromarray(images[0]).save(path, kind)
    path.write_bytes(path.read_bytes()[:-30])
    assert f"{path}: " in probe.refusal(tmp_path / "data", tmp_path)


def test_predictions_are_in_order_alike_on_any_rank_count_and_stay_text(tmp_path):
    names = ("-1", '=2+"3",x', "élan")
    images, _ = write_folder(tmp_path / "data", names)
    probe.trained(tmp_path / "data", tmp_path)
    weights = tmp_path / "run-0/model.safetensors"
    loose = tmp_path / "loose"
    loose.mkdir()
    for index in range(601):
        Image.fromarray(images[index % 24]).save(loose / f"@{index:03}.png")

    rows = rig.predictions(weights, loose, tmp_path / "one.csv")
    assert [row["input"] for row in rows] == [f"'@{index:03}.png" for index in range(601)]
    tensors = probe.safetensors_numpy.load_file(str(weights))
    flat = images.transpose(0, 3, 1, 2).reshape(24, -1) / 255
    odds = np.exp(flat @ tensors["head.weight"].T + tensors["head.bias"])
    for index, row in enumerate(rows):
        expected = odds[index % 24] / odds[index % 24].sum()
        assert [float(row[f"p_{name}"]) for name in names] == pytest.approx(expected, abs=1e-5)
        assert row["prediction"] == ["'-1", '\'=2+"3",x', "élan"][expected.argmax()]
        assert float(row["probability"]) == pytest.approx(expected.max(), abs=1e-5)

    for ranks in [2, 5]:
        rig.predictions(weights, loose, tmp_path / "many.csv", ranks=ranks)
        assert (tmp_path / "many.csv").read_bytes() == (tmp_path / "one.csv").read_bytes()

    # A failure on a later rank leaves the existing output file unchanged.
    (loose / "@600.png").write_bytes(b"")
    command = ["predict", *rig.flags(weights=weights, data=loose, out=tmp_path / "many.csv")]
    assert "@600.png: " in rig.refusal(command, command, command)
    assert (tmp_path / "many.csv").read_bytes() == (tmp_path / "one.csv").read_bytes()
