"""Today's program must open and resume what earlier releases stored in tests/fixtures.

The fixtures are never rewritten. In format-1, `run` is a job of 2 ranks that release 0.1 stopped
after step 7, and `unbroken-metrics.jsonl` comes from the same job run to step 14 without a stop.

format-1-readers has more from that release: runs of 2 ranks after step 4, on data whose default
reading has changed since, and a halving search. Its `expected.json` has the release's own results.
format-2 has the same for a prepared table and a study, and format-2-transformer for a run that
began from the folder of a tiny random Llama. The run must not need that folder, which is left out.

first-weights.json has checksums of the weights with which release 0.1 starts a model at a seed.
"""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import rig
from searches import leaderboard

FIRST_WEIGHTS = json.loads((rig.ROOT / "tests/fixtures/first-weights.json").read_text())


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(rig.ROOT / "tests/fixtures/format-1", tmp_path / "stored")


@pytest.mark.parametrize("ranks", [None, 3])
def test_a_checkpoint_resumes_as_its_release_would_have(ranks, stored):
    values = {"model": stored / "model.toml", "data": stored / "data.npz", "out": stored / "run"}
    assert "resuming after step 7" in rig.train(steps=14, ranks=ranks, **values).log
    records = map(json.loads, (stored / "unbroken-metrics.jsonl").read_text().splitlines())
    *earlier, last = records
    expected = [record["loss"] for record in earlier if record["event"] == "step"]
    assert rig.losses(stored / "run") == pytest.approx(expected, rel=1e-4)
    last |= {"loss": pytest.approx(last["loss"], 1e-4), "split": "test"}
    found = rig.metrics(stored / "run", "eval")[-1]
    assert {name: found[name] for name in last} == last


def test_weights_score_as_they_did(stored):
    weights = stored / "run/model.safetensors"
    score = rig.halay("eval", weights=weights, data=stored / "data.npz", json=True).json()
    recorded = rig.metrics(stored / "run", "eval")[-1]
    for name in ("loss", "accuracy", "correct", "samples"):
        assert score[name] == pytest.approx(recorded[name], rel=1e-5)


def test_a_search_repeats_nothing(stored):
    out = stored / "search"
    before = {name: (out / name).read_text() for name in ("results.jsonl", "best.json")}
    values = {"model": stored / "model.toml", "data": stored / "data.npz", "steps": 4, "folds": 2}
    rig.halay("search", space=stored / "space.toml", out=out, **values)
    assert {name: (out / name).read_text() for name in before} == before


def test_the_folders_can_be_drawn(stored):
    assert rig.halay("report", stored / "run", stored / "search").log == ""
    assert "Confusion at step 7" in (stored / "run/report.html").read_text()


@pytest.fixture
def readers(tmp_path, monkeypatch):
    folder = shutil.copytree(rig.ROOT / "tests/fixtures/format-1-readers", tmp_path / "stored")
    monkeypatch.chdir(folder)
    return json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize("name", ["table", "words", "images", "local-steps"])
def test_a_run_goes_on_with_the_data_and_the_defaults_that_it_began_with(name, readers):
    expected, run = readers[name], Path("runs", name)
    values = expected["flags"] | ({"encoding": "windows-1252"} if name == "table" else {})
    source = {key: values[key] for key in ("data", "encoding") if key in values}
    rows = rig.predictions(run, out=Path("out.csv"), **source)
    found = [float(row["probability"]) for row in rows]
    assert found == pytest.approx(expected["probabilities"], rel=1e-5)
    score = rig.halay("eval", weights=run, json=True, **source).json()
    assert score["loss"] == pytest.approx(expected["score"], rel=1e-5)

    for steps in 6, 9:
        rig.train(out=run, steps=steps, ranks=2, **values)
    assert rig.losses(run) == pytest.approx(expected["losses"], rel=1e-4)
    assert rig.metrics(run, "eval")[-1]["loss"] == pytest.approx(expected["last score"], rel=1e-4)


def test_a_run_on_windows_1252_goes_on_with_its_utf_8_copy(readers):
    values = readers["table"]["flags"] | {"out": "runs/table", "steps": 9, "ranks": 2}
    assert "--encoding" in rig.train(status=2, **values).errors[0]
    Path("table.csv").write_text(Path("table.csv").read_text("cp1252"))
    rig.train(**values)
    assert rig.losses(Path("runs/table")) == pytest.approx(readers["table"]["losses"], rel=1e-4)


def test_a_search_grows_by_the_rules_that_it_began_with(readers):
    best = json.loads(Path("search/best.json").read_text())
    Path("space.toml").write_text("lr = [0.1]")
    values = {"model": "norm.toml", "data": "table.csv", "encoding": "windows-1252", "steps": 6}
    values |= {"folds": 2, "ranks_per_trial": 2, "ranks": 2, "json": True, "metric": "loss"}
    out = rig.halay("search", space="space.toml", out="search", **values).out
    trials = {trial["settings"]["lr"]: trial for trial in map(json.loads, out.splitlines())}
    assert len(trials) == 5
    assert trials[best["settings"]["lr"]]["status"] == "finished"
    assert trials[0.1]["score"] == pytest.approx(readers["search"]["score at 0.1"], rel=1e-4)
    assert 'prepare = "none"' in Path("search/best.toml").read_text().replace("'", '"')


def test_a_run_and_a_study_of_format_2_go_on(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(rig.ROOT / "tests/fixtures/format-2", tmp_path / "stored"))
    expected = json.loads(Path("expected.json").read_text())
    rows = rig.predictions("run", "table.csv", Path("out.csv"))
    assert [float(row["prediction"]) for row in rows] == pytest.approx(
        expected["predictions"], 1e-5
    )
    values = {"model": "model.toml", "data": "table.csv", "global_batch": 7}
    last = rig.train(out="run", steps=9, ranks=3, json=True, **values).json()
    assert rig.losses(Path("run")) == pytest.approx(expected["losses"], rel=1e-4)
    assert last["loss"] == pytest.approx(expected["last score"], rel=1e-4)

    before = rig.contents(Path("search"))
    rig.halay("search", space="space.toml", out="search", steps=4, folds=2, **values)
    assert before.items() <= rig.contents(Path("search")).items()


@pytest.mark.parametrize("name", ["states", "tpe", "command"])
def test_a_stopped_search_ends_as_an_unbroken_one_of_its_version(name, tmp_path, monkeypatch):
    """The folder "states" is from before trials had folders, and has its checkpoints in states/."""
    stored = shutil.copytree(rig.ROOT / "tests/fixtures/format-2-searches", tmp_path / "stored")
    monkeypatch.chdir(stored)
    expected = json.loads(Path("expected.json").read_text())[name]
    assert rig.state_of(Path(name)) == "stopped"
    rig.halay("search", "--space", "space.toml", "--out", name, *expected["words"])
    found = {row["trial"]: [row["status"], float(row["score"])] for row in leaderboard(Path(name))}
    assert found == {n: [a, pytest.approx(b, rel=1e-4)] for n, (a, b) in expected["scores"].items()}
    if name == "states":
        [history] = Path(name).glob("trials/*/history.jsonl")
        assert [launch["step"] for launch in rig.records(history, "launch")] == [3000]


def test_a_transformers_run_goes_on_without_its_folder(tmp_path, monkeypatch):
    stored = shutil.copytree(rig.ROOT / "tests/fixtures/format-2-transformer", tmp_path / "stored")
    monkeypatch.chdir(stored)
    expected = json.loads(Path("expected.json").read_text())
    score = rig.halay("eval", weights="run", data="pairs.jsonl", json=True).json()
    assert score["loss"] == pytest.approx(expected["score"], rel=1e-5)
    greedy = {"prompt": "every rank sends", "tokens": 8, "temperature": 0, "json": True}
    assert rig.halay("generate", weights="run", **greedy).json()["ids"] == expected["ids"]
    rig.halay("export", weights="run", format="hf", out="exported")
    for name, checksum in expected["checksums"].items():
        assert hashlib.sha256(Path("exported", name).read_bytes()).hexdigest() == checksum

    rig.train(model="model", data="pairs.jsonl", out="run", steps=9, ranks=3)
    assert rig.losses(Path("run")) == pytest.approx(expected["losses"], rel=1e-4)


def first_weights_checksum(model, seed, folder):
    """Returns the SHA-256 of the names and bytes of the trained tensors before any update."""
    if model == "word-lstm":
        data = folder / "words.txt"
        data.write_text("one two three four five " * 20)
    else:
        data = folder / "images.npz"
        images, labels = np.arange(6 * 8 * 8 * 3, dtype=np.uint8).reshape(6, 8, 8, 3), np.arange(6)
        np.savez(data, x_train=images, y_train=labels, x_test=images, y_test=labels)
    values = {"optimizer": "sgd", "lr": 0, "steps": 1, "no_eval": True}
    rig.train(model=model, seed=seed, data=data, out=folder / "run", **values)

    digest = hashlib.sha256()
    for name, tensor in sorted(load_file(folder / "run/model.safetensors").items()):
        # Batch norm's statistics move even at a rate of 0.
        if not name.endswith(("running_mean", "running_var", "num_batches_tracked")):
            digest.update(name.encode() + tensor.tobytes())
    return digest.hexdigest()


@pytest.mark.parametrize("case", FIRST_WEIGHTS, ids=lambda case: f"{case['model']}-{case['seed']}")
def test_a_seed_gives_the_first_weights_of_the_release(case, tmp_path):
    assert first_weights_checksum(case["model"], case["seed"], tmp_path) == case["sha256"]
