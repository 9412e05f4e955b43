"""Checks that a resume continues the same run, and that a new run overwrites no results."""

import os
import shutil

import pytest

import rig
from tables import linear


def test_a_resume_keeps_its_length_its_schedule_and_its_checkpoints(tiny_data, tmp_path):
    values = {"steps": 30, "batch": 4, "lr_schedule": "cosine", "keep": 100, "checkpoint_every": 5}
    values |= {"metric": "loss", "validation": 0.2, "log_every": 2}
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    linear(tiny_data, whole, **values)
    shutil.copytree(whole, cut)
    for path in (cut / "checkpoints").iterdir():
        if path.stem != "step-5":
            path.unlink()
    for _ in range(2):
        linear(tiny_data, cut)
    assert rig.settings(cut) == rig.settings(whole)
    assert rig.metrics(cut, "eval") == rig.metrics(whole, "eval")
    assert rig.losses(cut) == rig.losses(whole)
    saved = [{p.name: p.read_bytes() for p in run.rglob("*.safetensors")} for run in (whole, cut)]
    assert saved[0] == saved[1]
    assert "until step 35" in linear(tiny_data, cut, steps=35).log


def test_a_resume_takes_the_same_init_and_batch_and_no_other(tiny_data, out, tmp_path):
    for seed in 1, 2:
        linear(tiny_data, tmp_path / str(seed), steps=1, seed=seed)
    first, other = (tmp_path / seed / "model.safetensors" for seed in "12")
    linear(tiny_data, out, steps=1, init=first, batch=4, ranks=3)
    before = rig.contents(out)
    for values, cause in [
        ({"init": other}, "began with other weights"),
        ({"init": tmp_path / "none"}, "cannot open"),
        ({"batch": 8}, "began with a global batch of 12"),
        ({"no_sync_batch_norm": True}, "began with --sync-batch-norm"),
    ]:
        assert cause in linear(tiny_data, out, steps=2, status=2, **values).errors[0]
    assert "began without it" in linear(tiny_data, tmp_path / "1", init=other, status=2).errors[0]
    assert rig.contents(out) == before
    linear(tiny_data, out, steps=2, init=shutil.move(first, tmp_path / "moved"), batch=4)
    assert "global batch 12" in linear(tiny_data, out, steps=3, init=first, batch=4, ranks=2).log


def test_a_text_with_more_unknown_words_is_other_data(out, tmp_path):
    values = {"model": "word-lstm", "data": tmp_path / "story.txt", "window": 2, "out": out}
    values["data"].write_text("the king sees a ghost . " * 9)
    rig.train(steps=1, **values)
    values["data"].write_text("new " + values["data"].read_text())
    assert "but this run began on" in rig.train(steps=2, status=2, **values).errors[0]


@pytest.mark.parametrize("kept", ["best.safetensors", "history.jsonl", "confusion.json"])
def test_a_tidied_run_folder_is_not_overwritten(kept, tiny_data, out):
    linear(tiny_data, out, steps=1)
    for path in out.iterdir():
        if path.name not in (kept, "run.json"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    before = rig.contents(out)
    assert f"{kept}: would be overwritten" in linear(tiny_data, out, status=2).errors[0]
    assert rig.contents(out) == before


def test_a_run_that_never_saved_may_be_started_again(tiny_data, out):
    rig.train(data=tiny_data, out=out, optimizer="sgd", lr=1e20, batch=2, status=1)
    rig.train(data=tiny_data, out=out, steps=2)
    assert len(rig.losses(out)) == 2


def test_a_replaced_file_keeps_its_group(tiny_data, out):
    groups = [12345] if os.getuid() == 0 else list(set(os.getgroups()) - {os.getgid()})
    if not groups:
        pytest.skip("this user has only one group")
    linear(tiny_data, out, steps=1)
    weights = out / "model.safetensors"
    os.chown(weights, -1, groups[0])
    weights.chmod(0o640)
    linear(tiny_data, out, steps=2)
    assert (weights.stat().st_gid, weights.stat().st_mode & 0o777) == (groups[0], 0o640)
