"""Runs the four pages that go from files to a deployed model, with only their sizes changed."""

import csv
import json
import runpy
import shutil

import numpy as np
import pytest
from PIL import Image

import deployed
import manual
import rig
from idx_files import TRAIN_IMAGES, TRAIN_LABELS, fashion


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Returns a function that runs a page's blocks in order, and returns its Python's variables."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs").symlink_to(rig.ROOT / "docs")
    preamble = 'mpirun() { command mpirun --oversubscribe --bind-to none "$@"; }\n'

    def run(page, changes=None, **variables):
        changes = changes or {}
        assert all(old in manual.PAGES[page].read_text() for old in changes)
        for block in manual.blocks(page):
            text = block.text
            for old, new in changes.items():
                text = text.replace(old, new)
            if block.language == "sh":
                manual.shell(preamble + text, tmp_path, {"PATH": rig.path_with_halay()})
            else:
                (tmp_path / "block.py").write_text(text)
                variables = runpy.run_path(str(tmp_path / "block.py"), variables)
        return variables

    return run


def write_garments(folder, counts, first=0):
    """Writes Fashion-MNIST's classes as photos. Each count follows a name and a class."""
    rng = np.random.default_rng(1)
    for name, label, count in counts:
        (folder / name).mkdir(parents=True)
        for index, image in enumerate(
            fashion(TRAIN_IMAGES)[fashion(TRAIN_LABELS) == label][first : first + count]
        ):
            tinted = (image[..., None] * rng.uniform(0.6, 1, 3)).astype(np.uint8)
            Image.fromarray(tinted).resize((100, 80), Image.BICUBIC).save(
                folder / name / f"{index:03}.jpg"
            )


@pytest.mark.slow
def test_an_imbalanced_image_folder(follow, hub_model, tmp_path):
    write_garments(tmp_path / "animals", [("cat", 0, 100), ("dog", 1, 20), ("frog", 8, 10)])
    shutil.copy(tmp_path / "animals/frog/000.jpg", tmp_path / "photo.jpg")
    download = "hf download timm/resnet18.a1_in1k model.safetensors --local-dir"
    changes = {download: f"ln -s {hub_model('timm/resnet18.a1_in1k')}", "224": "56", "256": "64"}
    found = follow("from-images.md", changes)
    with (tmp_path / "frogs.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["prediction"] for row in rows].count("frog") >= 8
    assert found["names"] == ["cat", "dog", "frog"]
    assert found["probabilities"][0] == pytest.approx(
        [float(rows[0][f"p_{name}"]) for name in found["names"]], abs=1e-4
    )
    assert "balanced accuracy" in (tmp_path / "runs/animals/report.html").read_text()


def test_a_table_with_words_and_holes(follow, tmp_path):
    rng = np.random.default_rng(1)
    pa = pytest.importorskip("pyarrow")
    area, district = rng.uniform(30, 150, 300), rng.choice(["Old Town", "Harbour"], 300)
    price = area * np.where(district == "Old Town", 5000, 3000)
    age = pa.array(rng.integers(0, 90, 300), mask=rng.random(300) < 0.2)
    columns = {
        "listing": np.arange(300) * 7,
        "area": area,
        "age": age,
        "district": district,
        "price": price,
        "rent": price / 250,
    }
    pytest.importorskip("pyarrow.parquet").write_table(
        pa.table(columns), tmp_path / "houses.parquet"
    )
    (tmp_path / "offers.csv").write_text("listing,district,area,age\nA-17,old town,84,\n")
    found = follow("from-a-table.md")
    with (tmp_path / "priced.csv").open() as file:
        (row,) = csv.DictReader(file)
    assert (list(row), row["listing"]) == (
        ["input", "listing", "prediction_price", "prediction_rent"],
        "A-17",
    )
    assert [found["price"], found["rent"]] == pytest.approx(
        [float(row["prediction_price"]), float(row["prediction_rent"])], rel=1e-5
    )
    assert found["price"] == pytest.approx(84 * 5000, rel=0.03)


def test_a_segmentation_from_hdf5(follow):
    """Squares and bars are equally bright, so only their shape tells the classes apart."""
    rng = np.random.default_rng(1)
    masks = np.zeros((72, 16, 16), np.uint8)
    for mask, (top, left, row) in zip(masks, rng.integers(0, 5, (72, 3)), strict=True):
        mask[top : top + 4, 2 * left : 2 * left + 4] = 1
        mask[11 + row, left : left + 9] = 2
    images = ((masks > 0) * 2000 + rng.integers(0, 1500, masks.shape)).astype(np.uint16)[..., None]
    found = follow("from-hdf5.md", images=images, masks=masks)
    with pytest.importorskip("h5py").File("predicted.h5") as file:
        assert (file["predictions"][:] == found["found"]).all()
        shares = found["session"].run(["probabilities"], {"input": found["batch"]})[0]
        deployed.assert_close(shares, file["probabilities"][:])
    assert (found["found"] == masks[-8:])[masks[-8:] > 0].mean() > 0.95


def test_a_sharded_set(follow, tmp_path):
    """Two network namespaces are the nodes. test_slurm.py runs the batch script itself."""
    for split, count, first in [("train", 12, 0), ("val", 3, 12)]:
        write_garments(tmp_path / "photos" / split, [("bag", 8, count), ("shirt", 0, count)], first)
    launch = " ".join(map(str, rig.on_hosts(2, 1))) + " halay train --steps 2 --global-batch 8"
    follow(
        "from-shards.md",
        {
            "sbatch scripts/slurm/several-nodes.sbatch": launch,
            "resnet50": "resnet20",
            "224": "28",
            "10000": "10",
        },
    )
    assert len(list((tmp_path / "shards").iterdir())) == 4
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores.items() <= rig.metrics(tmp_path / "runs/photos", "eval")[-1].items()
    assert scores["samples"] == 6
    assert deployed.onnxruntime.InferenceSession("photos.onnx").get_inputs()[0].shape == [
        "batch",
        3,
        28,
        28,
    ]
