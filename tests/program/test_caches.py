"""Tests the data that a host caches, and when that data is decoded."""

from pathlib import Path

import numpy as np
from PIL import Image

import probe
import rig
from jobs import ENDLESS, Job, steps_in, train_line


def write_images(folder, side):
    for split in "train", "test":
        for index in range(4):
            (folder / split / str(index % 2)).mkdir(parents=True, exist_ok=True)
            pixels = np.random.default_rng(index).integers(0, 255, (side, side, 3), np.uint8)
            Image.fromarray(pixels).save(folder / split / str(index % 2) / f"{index}.png")
    return folder


def test_both_splits_share_one_budget(out, tmp_path):
    data = write_images(tmp_path / "images", 256)
    log = rig.train(
        model=probe.linear_model(tmp_path), data=data, out=out, steps=1, cache_mib=1
    ).log
    assert (log.count("cached once"), log.count("decoded ahead")) == (1, 1)


def test_a_resume_decodes_only_what_it_uses(out, tmp_path):
    data = write_images(tmp_path / "images", 8)
    values = {"model": probe.linear_model(tmp_path), "data": data, "global_batch": 1, "ranks": 2}
    values |= {"no_shuffle": True, "no_eval": True}
    large = data / "train/1/3.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (99, 99, 3), "u1")).save(large)
    rig.train(out=tmp_path / "unbroken", steps=2, **values)
    rig.train(out=out, steps=1, **values)
    # The fingerprint covers only a file's size and its first and last bytes.
    large.write_bytes(large.read_bytes()[:9000] + bytes(9) + large.read_bytes()[9009:])
    rig.train(out=out, steps=2, **values)
    assert rig.losses(out) == rig.losses(tmp_path / "unbroken")


def test_a_hosts_ranks_share_one_copy_of_an_array(tiny_data, out, tmp_path):
    with Job([*rig.launcher(3), *train_line(tiny_data, out, **ENDLESS)], tmp_path) as job:
        job.wait_for(lambda: steps_in(out) > 0)
        maps = [Path(f"/proc/{job.pid_of(rank)}/maps").read_text() for rank in range(3)]
    inodes = [
        {row.split()[4] for row in each.splitlines() if "memfd:halay" in row} for each in maps
    ]
    assert inodes[0] == inodes[1] == inodes[2] != set()
