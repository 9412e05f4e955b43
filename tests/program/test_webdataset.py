"""WebDataset shards, as people pack them."""

import io
import os
import subprocess
import tarfile

import pytest
from PIL import Image

import rig
from model_files import layer, write
from stored_sets import IMAGES, LABELS, VALUES


@pytest.fixture
def linear(tmp_path):
    return write(
        tmp_path / "linear.toml", layer("flatten"), layer("dense", "head", outputs="classes")
    )


def encoded(index):
    stream = io.BytesIO()
    Image.fromarray(IMAGES[index]).save(stream, "PNG" if index % 4 == 0 else "JPEG")
    return ("png" if index % 4 == 0 else "jpg"), stream.getvalue()


def members(rows, folder=""):
    for index in rows:
        suffix, image = encoded(index)
        yield f"{folder}{index:03}.cls", f"{LABELS[index]}\n".encode()
        yield f"{folder}{index:03}.{suffix}", image
        yield f"{folder}{index:03}.json", b"{}"


def write_shard(path, files, mode="w", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode, **options) as shard:
        for name, content in files:
            entry = tarfile.TarInfo(name)
            entry.size, entry.mtime = len(content), 1.5
            shard.addfile(entry, io.BytesIO(content))
    return path


# The order of a folder of classes, so that the shards give the same batches.
TRAIN = sorted(range(70), key=lambda index: LABELS[index])
LONG = "é" * 70 + "/"


def with_gnu_tar(path):
    for split, rows in [("train", TRAIN), ("test", range(70, 90))]:
        loose = path.parent / "loose" / split
        loose.mkdir(parents=True)
        for place, index in enumerate(rows):
            for name, content in members([index]):
                (loose / f"{place:03}{name[3:]}").write_bytes(content)
        (path / split).mkdir(parents=True)
        subprocess.run(
            ["tar", "--sort=name", "-cf", path / split / "0.tar", "-C", loose, "."], check=True
        )
    return {"data": path}


def by_name(path):
    for number, rows in enumerate([TRAIN[:3], TRAIN[3:40], [], TRAIN[40:]]):
        write_shard(path / f"set-train-{number:02}.tar", members(rows, LONG))
    write_shard(path / "set-test-00.tar", members(range(70, 90), LONG), format=tarfile.GNU_FORMAT)
    return {"data": path}


def by_range(path):
    by_name(path)
    return {"data": path / "set-train-{00..03}.tar", "test_data": path / "set-test-00.tar"}


@pytest.mark.parametrize("make", [with_gnu_tar, by_name, by_range])
def test_shards_give_the_run_of_an_image_folder(make, linear, out, tmp_path):
    for index in range(90):
        folder = tmp_path / "images" / ("train" if index < 70 else "test") / str(LABELS[index])
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{index:03}.{encoded(index)[0]}").write_bytes(encoded(index)[1])
    values = VALUES | {"model": linear, "augment": "resized-crop"}
    rig.train(data=tmp_path / "images", out=tmp_path / "expected", **values)
    data = make(tmp_path / "shards")
    for epochs, ranks in [(1, 3), (2, 2)]:
        rig.train(out=out, ranks=ranks, **data, **values | {"epochs": epochs})
    assert rig.losses(out) == rig.losses(tmp_path / "expected")
    assert (
        rig.metrics(out, "eval")[-1]["classes"]
        == rig.metrics(tmp_path / "expected", "eval")[-1]["classes"]
    )


def test_predictions_name_the_members_and_need_no_labels(linear, out, tmp_path):
    rig.train(model=linear, out=out, steps=1, **by_name(tmp_path / "shards"))
    files = [(f"{LONG}photo.{index}.jpg", encoded(index)[1]) for index in (1, 2)]
    rows = rig.predictions(out, write_shard(tmp_path / "new.tar", files), tmp_path / "out.csv")
    assert [row["input"] for row in rows] == [f"new.tar/{name}" for name, _ in files]


def test_more_shards_than_open_files(linear, out, tmp_path):
    for index in range(90):
        write_shard(tmp_path / f"shards/{index:02}.tar", members([index]))
    rig.run(
        [
            "prlimit",
            "--nofile=40",
            rig.HALAY,
            "train",
            *rig.flags(model=linear, data=tmp_path / "shards", out=out, epochs=1),
        ]
    )
    assert len(rig.metrics(out, "eval")) == 1


FILES = list(members(range(1, 4)))


@pytest.mark.parametrize(
    ("files", "mode", "size", "cause"),
    [
        (FILES[:3] + FILES[4:], "w", None, "s.tar/002.jpg: has no label"),
        (
            sorted(FILES, key=lambda file: file[0][3:]),
            "w",
            None,
            "s.tar/001: has a label, but no .jpg or .png file next to it",
        ),
        (
            [("1.cls", b"cat"), ("1.jpg", FILES[1][1])],
            "w",
            None,
            "s.tar/1.cls: holds 'cat', not a class number",
        ),
        (
            [("1.cls", b"1"), ("1.png", b"<html>")],
            "w",
            None,
            "s.tar/1.png: is not a JPEG or PNG image",
        ),
        ([*members([1], "train/"), *members([2], "test/")], "w", None, "folders of several splits"),
        (FILES, "w:gz", None, "s.tar: is not a plain tar archive"),
        (FILES, "w", 3700, "cut off"),
        (FILES, "w", 6656, "its end mark is missing"),
    ],
)
def test_bad_shards(files, mode, size, cause, linear, out, tmp_path):
    shard = write_shard(tmp_path / "s.tar", files, mode)
    if size:
        os.truncate(shard, size)
    assert cause in rig.train(model=linear, data=shard, out=out, status=2).errors[0]
