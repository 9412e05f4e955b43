"""halay search."""

import json
import signal
import statistics

import pytest

import jobs
import rig
from idx_files import TEST_LABELS, encode, fashion, write_fashion
from searches import leaderboard as trials

SPACE = "lr = [0.001, 0.03]\nwidth = [8, 24]\nweight_decay = 0\n"


@pytest.fixture
def line(tmp_path):
    data = write_fashion(tmp_path / "data", train=200, test=11, stride=4)

    def make(out, space=SPACE, **values):
        (tmp_path / "space.toml").write_text(space)
        usual = {"model": rig.EXAMPLES / "mlp.toml", "data": data, "global_batch": 16, "steps": 18}
        return [
            rig.HALAY,
            "search",
            *rig.flags(space=tmp_path / "space.toml", out=out, **usual | values),
        ]

    return make


def units(out):
    path = out / "results.jsonl"
    return [json.loads(text)["unit"] for text in path.read_text().splitlines()]


def test_a_grid_gives_the_same_on_any_groups_and_ignores_the_test_split(line, tmp_path, out):
    table = rig.run(line(out, folds=3, refit=True), ranks=3).out
    rows = trials(out)
    assert len(rows) == 4
    for row in rows:
        scores = [float(row[f"fold_{fold}"]) for fold in (1, 2, 3)]
        assert float(row["score"]) == pytest.approx(statistics.mean(scores))
        assert float(row["spread"]) == pytest.approx(statistics.stdev(scores))
    best = json.loads((out / "best.json").read_text())
    assert best["score"] == max(float(row["score"]) for row in rows)
    assert best["settings"] == {
        "lr": float(rows[0]["lr"]),
        "width": int(rows[0]["width"]),
        "weight_decay": 0,
    }
    assert table.splitlines()[1].split()[0] == rows[0]["trial"]

    rig.halay("train", config=out / "best.toml", out=tmp_path / "again")
    assert rig.losses(tmp_path / "again") == pytest.approx(rig.losses(out / "refit"), abs=1e-4)

    (tmp_path / "data" / TEST_LABELS).write_bytes(encode(fashion(TEST_LABELS)[50:61]))
    rig.run(line(tmp_path / "alone", folds=3))
    assert trials(tmp_path / "alone") == rows


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_groups_of_several_ranks(device, line, tmp_path, out):
    values = {"metric": "loss", "method": "halving", "optimizer": "sgd"}
    env = rig.stand_ins() if device == "cuda" else None
    rig.run(line(out, ranks_per_trial=2, device=device, **values), 4, env)
    rig.run(line(tmp_path / "alone", **values))
    scores = [[float(row["score"]) for row in trials(run)] for run in (out, tmp_path / "alone")]
    assert scores[0] == pytest.approx(scores[1], abs=1e-4)


def test_halving_goes_on_from_its_states_to_the_grids_scores(line, tmp_path, out):
    space = "lr = { min = 1e-5, max = 0.1, log = true, points = 5 }\nwidth = [8, 24]"
    rig.run(line(tmp_path / "grid", space, method="grid", metric="loss"))
    grid = {row["trial"]: row for row in trials(tmp_path / "grid")}
    assert sorted({float(row["lr"]) for row in grid.values()}) == [1e-5, 1e-4, 1e-3, 1e-2, 0.1]

    space = "lr = [1e-5, 1e-4, 1e-3, 1e-2, 0.1]\nwidth = [8, 24]"
    rig.run(line(out, space, method="halving", metric="loss"), ranks=3)
    rows = trials(out)
    assert [row["samples"] for row in rows] == ["288"] * 2 + ["96"] * 2 + ["32"] * 6
    assert [row["status"] for row in rows] == ["finished"] * 2 + ["stopped"] * 8
    assert all(row["score"] == grid[row["trial"]]["score"] for row in rows[:2])
    assert not (out / "states").exists()


def test_more_random_trials_keep_the_earlier_ones(line, out):
    space = "lr = { min = 1e-4, max = 0.1, log = true }\ndepth = { min = 0, max = 2 }"
    rig.run(line(out, space, trials=4, steps=1))
    rig.run(line(out, space, trials=30, steps=1))
    assert len(units(out)) == 30
    assert {row["depth"] for row in trials(out)} == {"0", "1", "2"}
    assert 1e-4 <= statistics.median(float(row["lr"]) for row in trials(out)) < 0.02


def test_steps_and_conditions_give_each_distinct_trial_once(line, out):
    space = """
momentum = { min = 0, max = 0.35, step = 0.1 }
optimizer = ["adam", "sgd"]
depth = [0, 1]
width = { min = 8, max = 16, step = 8, when = { depth = 1 } }
"""
    rig.run(line(out, space, method="grid", steps=1))
    optimizers = [("adam", ""), *(("sgd", momentum) for momentum in ("0", "0.1", "0.2", "0.3"))]
    shapes = [("0", ""), ("1", "8"), ("1", "16")]
    keys = ("optimizer", "momentum", "depth", "width")
    found = sorted(tuple(row[key] for key in keys) for row in trials(out))
    assert found == sorted(first + second for first in optimizers for second in shapes)
    for row in trials(out):
        assert ("width" in rig.settings(out / "trials" / row["trial"])["set"]) == bool(row["width"])

    # The sampler finds the same trials in the folder, and no other is left to draw.
    rig.run(line(out, space, method="tpe", trials=40, steps=1))
    assert len(units(out)) == 15


def test_repeats_are_the_mean_of_searches_with_those_seeds(line, tmp_path, out):
    values = {"space": "lr = [0.001, 0.03]", "folds": 2, "metric": "loss"}
    rig.run(line(out, repeats=3, seed=5, **values), ranks=3)
    scores = {row["lr"]: [] for row in trials(out)}
    for seed in 5, 6, 7:
        rig.run(line(tmp_path / f"seed{seed}", seed=seed, **values))
        for row in trials(tmp_path / f"seed{seed}"):
            scores[row["lr"]] += [row["fold_1"], row["fold_2"]]
    for row in trials(out):
        own = [row[f"fold_{fold}_repeat_{repeat}"] for repeat in (1, 2, 3) for fold in (1, 2)]
        assert (own, len(set(own))) == (scores[row["lr"]], 6)
        assert float(row["score"]) == pytest.approx(statistics.mean(map(float, own)))
    assert (
        "--repeats is 2, but was 3" in rig.run(line(out, repeats=2, **values), status=2).errors[0]
    )
    assert "cannot be a key" in rig.run(line(out, "seed = [1]", repeats=2), status=2).errors[0]


def test_two_spellings_of_a_value_are_one_trial(line, out):
    rig.run(line(out, "lr = ['1e-2', 0.01, 0.1]"), ranks=3)
    assert len(trials(out)) == 2


def test_failed_trials_are_recorded_and_the_rest_go_on(line, out):
    rig.run(line(out, "lr = [0.1, 1e20]\nwidth = [8, 0]", optimizer="sgd", ranks_per_trial=2), 4)
    rows = trials(out)
    assert [row["status"] for row in rows] == ["finished", "failed", "failed", "failed"]
    assert "needs outputs" in rows[1]["error"]
    assert "diverged" in rows[2]["error"]


def test_an_idle_group_is_no_stalled_peer(line, out):
    rig.run(line(out, "lr = 0.001", steps=8000, set="width=512", timeout=4), ranks=3)
    assert trials(out)[0]["status"] == "finished"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGUSR1])
def test_a_search_resumes_without_repeating_a_trial(number, line, tmp_path, out):
    values = {"method": "halving", "folds": 3, "steps": 6000}
    with jobs.Job([*rig.launcher(3), *line(out, **values)], tmp_path) as job:
        job.wait_for(
            lambda: (out / "results.jsonl").exists() and (out / "results.jsonl").stat().st_size
        )
        job.signal_rank(1, number)
        assert job.finish().status == (75 if number == signal.SIGUSR1 else 137)
    rig.run(line(out, **values), ranks=2)
    assert len({json.dumps(unit) for unit in units(out)}) == len(units(out)) == (4 + 2) * 3
    rig.run(line(tmp_path / "unbroken", **values))
    assert trials(out) == trials(tmp_path / "unbroken")
    assert "--folds is 2, but was 3" in rig.run(line(out, folds=2), status=2).errors[0]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (
            "lr = [1]\nwidht = [1]",
            "line 2: widht is neither a flag of train nor a value of the model; did you mean wid",
        ),
        ("lr = []", "line 1: lr is an empty list"),
        ("\nlr = [0.1, -1]", "line 2: lr must be at least 0, not -1"),
        ("lr = { min = 0, max = 1, log = true }", "line 1: lr is logarithmic"),
        ("lr = { low = 0, max = 1 }", "line 1: lr is a range, which has min, max"),
        ("optimizer = ['adam', 'lion']", "line 1: optimizer takes sgd"),
        ("width = ['wide']", "line 1: width does not fit"),
        ("threads = [1, 2]", "line 1: threads cannot be searched"),
        ("lr = { min = 0, max = 1, step = 2 }", "line 1: lr has step, which takes"),
        ("lr = { min = 1, max = 9, step = 2, log = true }", "line 1: lr has both log and step"),
        ("epochs = { min = 1, max = 9, step = 0.5 }", "line 1: epochs takes a whole number for"),
        ("lr = { values = [1], min = 0 }", "line 1: lr has values, beside which"),
        ("lr = { values = [1], when = 3 }", "line 1: lr has when, which takes a table"),
        ("lr = { values = [1], when = { depth = 1 } }\ndepth = 1", "line 1: lr depends on depth, "),
        (
            "depth = [1]\nlr = { values = [1], when = { depth = 2 } }",
            "line 2: lr depends on depth b",
        ),
        ("lr = [1,", "line 1: "),
        ("", "has no key to search"),
    ],
)
def test_a_bad_space_is_refused_by_line(space, message, line, tmp_path, out):
    [error] = rig.run(line(out, space), status=2).errors
    assert error.startswith(f"{tmp_path}/space.toml: {message}")
    assert not out.exists()
