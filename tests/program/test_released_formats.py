"""What release 0.1 stored, in tests/fixtures/format-1. Every later version must go on from it.

The fixtures are never written anew. `run` is a job of 2 ranks after step 7, and
`unbroken-metrics.jsonl` is from the same job taken to step 14 in one go.
"""

import json
import shutil

import pytest

import rig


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
    assert rig.metrics(stored / "run", "eval")[-1] == last | {
        "loss": pytest.approx(last["loss"], 1e-4)
    }


def test_weights_score_as_they_did(stored):
    weights = stored / "run/model.safetensors"
    score = rig.halay("eval", weights=weights, data=stored / "data.npz", json=True).json()
    recorded = rig.metrics(stored / "run", "eval")[-1]
    assert score == pytest.approx({name: recorded[name] for name in score}, rel=1e-5)


def test_a_search_repeats_nothing(stored):
    out = stored / "search"
    before = {name: (out / name).read_text() for name in ("results.jsonl", "best.json")}
    values = {"model": stored / "model.toml", "data": stored / "data.npz", "steps": 4, "folds": 2}
    rig.halay("search", space=stored / "space.toml", out=out, **values)
    assert {name: (out / name).read_text() for name in before} == before


def test_the_folders_can_be_drawn(stored):
    assert rig.halay("report", stored / "run", stored / "search").log == ""
    assert "Confusion at step 7" in (stored / "run/report.html").read_text()
