"""Checks that all searches with the same --out add their trials to one study."""

import csv
import json
import random
import shutil

import numpy as np
import pytest

import rig
import tables


@pytest.fixture
def search(out, tmp_path):
    x = np.random.default_rng(0).normal(size=(150, 4))
    rows = np.c_[x, x[:, 0] * x[:, 1] + x[:, 2] / 2 > 0]
    usual = {"data": tables.write(tmp_path / "data.csv", [*"abcd", "label"], rows), "out": out}
    usual["model"] = shutil.copy(rig.EXAMPLES / "mlp.toml", tmp_path)

    def run(space, **values):
        (tmp_path / "space.toml").write_text(space)
        outcome = rig.halay("search", space=tmp_path / "space.toml", **usual | values)
        with (out / "trials.csv").open() as file:
            return {row["trial"]: row for row in csv.DictReader(file)}, outcome

    return run


def best_in(out):
    return json.loads((out / "best.json").read_text())


def test_more_trials_take_nothing_from_a_halving_search(search, out):
    space = "lr = { min = 1e-4, max = 0.1, log = true }\nwidth = [8, 16]"
    values = {"method": "halving", "folds": 2, "epochs": 27}
    before, _ = search(space, trials=18, **values)
    best = best_in(out)["score"]
    after, _ = search(space, trials=27, ranks=3, **values)
    assert len(after) == 27
    for number, row in before.items():
        assert after[number]["lr"] == row["lr"]
        assert float(after[number]["share"]) >= float(row["share"])
        assert row["status"] != "finished" or after[number] == row
    assert best_in(out)["score"] >= best
    assert search(space, trials=27, **values)[0] == after


def test_a_narrower_search_keeps_earlier_trials_and_can_refit_them(search, out, tmp_path):
    before, _ = search("lr = [0.0, 0.01]\nwidth = [32]", epochs=20)
    winner = best_in(out)
    model = tmp_path / "mlp.toml"
    model.write_text(model.read_text().replace("depth = 2", "depth = 0"))
    after, _ = search("weight-decay = [0.1]", epochs=1, lr=1e-5, refit=True, ranks=3)
    assert sorted(after) == ["1", "2", "3"]
    assert [after[number]["score"] for number in before] == [
        row["score"] for row in before.values()
    ]
    assert best_in(out) == winner
    assert [after["3"][key] for key in ("lr", "epochs", "width")] == ["1e-05", "1", ""]

    settings = rig.settings(out / "refit")
    assert (settings["lr"], settings["epochs"], settings["set"]) == (0.01, 20, "width=32")
    assert "fc2.weight" in tables.tensors_in(out / "refit/model.safetensors")
    rig.halay("train", config=out / "best.toml", out=tmp_path / "again")
    assert rig.losses(tmp_path / "again") == pytest.approx(rig.losses(out / "refit"), rel=1e-2)


def test_a_new_winner_is_refitted_afresh_and_the_old_refit_is_kept(search, out):
    search("optimizer = ['sgd']", lr=1e-5, epochs=9, refit=True)
    old = (out / "refit/model.safetensors").read_bytes()
    search("optimizer = ['adam']", lr=0.01, epochs=5, refit=True)
    assert (best_in(out)["trial"], rig.settings(out / "refit")["optimizer"]) == (2, "adam")
    assert (out / "refit-trial-1/model.safetensors").read_bytes() == old
    assert "already at step" in search("optimizer = ['adam']", lr=0.01, epochs=5, refit=True)[1].log


def test_a_trial_takes_the_validation_split_that_is_given(search, out, tmp_path):
    search("lr = [0.01]", epochs=2, validation=0.3, refit=True)
    assert best_in(out)["score"] == rig.metrics(out / "refit", "eval")[-1]["accuracy"]
    assert "choose another --out" in search("lr = [0.01]", epochs=2, status=2)[1].errors[0]


def test_folds_keep_copies_together(search, out, tmp_path):
    dice = np.random.default_rng(0)
    rows = np.c_[dice.normal(size=(200, 8)), dice.integers(2, size=200)].tolist() * 3
    data = tables.write(tmp_path / "noise.csv", [*"abcdefgh", "label"], rows)
    search("lr = [0.01]", model="mlp", data=data, folds=3)
    assert best_in(out)["score"] < 0.7


def test_a_small_vocabulary_does_not_win_by_being_small(search, out, tmp_path):
    dice = random.Random(0)
    pairs = [f"w{(word := dice.randrange(30))} x{word} ." for _ in range(400)]
    (tmp_path / "story.txt").write_text(" ".join(pairs))
    values = {"model": "word-lstm", "data": tmp_path / "story.txt", "window": 2, "batch": 32}
    trials, _ = search("min-count = [1, 100]", lr=0.003, epochs=3, **values)
    assert best_in(out)["settings"] == {"min-count": 1}
    # Two words in three are unknown, and each is one of 60.
    assert float(trials["2"]["score"]) == pytest.approx(2 / 3 * np.log(60), abs=0.1)
    [error] = search("min-count = [1]", metric="accuracy", status=2, **values)[1].errors
    assert "cannot compare trials that differ in min-count" in error


def test_trials_that_drop_other_columns_are_scored_on_the_same_rows(search, out, tmp_path):
    rows = np.random.default_rng(0).normal(size=(100, 4)) ** 3
    # Dropping constant columns does not change a linear model that is trained to convergence.
    data, model = tmp_path / "data.csv", tmp_path / "line.toml"
    model.write_text('loss = "mse"\n[[layer]]\ntype = "dense"\noutputs = 1\n')
    tables.write(data, [*"abc", "label"], np.c_[rows[:, :1], np.ones((100, 2)), rows[:, 3]])
    values = {"model": model, "data": data, "steps": 60, "optimizer": "sgd", "global_batch": 100}
    search("drop-columns = ['b', 'b,c']", **values)
    trials, _ = search("drop-columns = ['c,b']", **values)
    assert [float(row["score"]) for row in trials.values()] == pytest.approx(
        [best_in(out)["score"]] * 3, rel=1e-3
    )

    tables.write(data, [*"abc", "label"], np.c_[rows[:, 1:2], np.ones((100, 2)), rows[:, 3]])
    assert "--data is" in search("drop-columns = ['c']", status=2, **values)[1].errors[0]


def test_a_study_keeps_its_metric_and_refuses_what_would_not_compare(search, out, tmp_path):
    other = tables.write(
        tmp_path / "other.csv", [*"abcd", "label"], [[1, 2, 3, 4, 0], [4, 3, 2, 1, 1]]
    )
    values = {"model": "mlp", "epochs": 1, "validation_data": other}
    search("lr = [0.01]", metric="loss", **values)
    search("lr = [0.02]", **values)
    assert best_in(out)["metric"] == "loss"
    assert "--target is" in search("lr = [0.01]", target="number", status=2, **values)[1].errors[0]
    tables.write(other, [*"abcd", "label"], [[1, 2, 3, 4, 1], [4, 3, 2, 1, 0]])
    assert "validation split is" in search("lr = [0.01]", status=2, **values)[1].errors[0]
