"""Checks that each trial of a model is a run, which records, saves and resumes."""

import json
import shutil
import signal

import numpy as np
import pytest

import jobs
import rig
import tables
from searches import leaderboard, repeated_steps, trial_runs

RATES = "lr = { min = 1e-4, max = 0.3, log = true }\nwidth = [8, 16, 32]"


@pytest.fixture
def line(tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 4))
    rows = np.c_[x, x[:, 0] * x[:, 1] + x[:, 2] / 2 > 0]
    data = tables.write(tmp_path / "data.csv", [*"abcd", "label"], rows)
    usual = {"model": rig.EXAMPLES / "mlp.toml", "data": data, "metric": "loss", "steps": 27}

    def make(out, space=RATES, **values):
        (tmp_path / "space.toml").write_text(space)
        flags = rig.flags(space=tmp_path / "space.toml", out=out, **usual | values)
        return [rig.HALAY, "search", *flags]

    return make


def test_a_trial_has_the_records_and_the_weights_of_the_same_run(line, out, tmp_path):
    values = {"validation": 0.3, "eval_every": 4, "global_batch": 16, "log_every": 9}
    log = rig.run(line(out, "lr = [1e-4, 0.01, 1e-5]", **values), ranks=3).log
    assert "trial 3: epoch 2/3 step 18/27: loss" in log
    best = json.loads((out / "best.json").read_text())
    trial, again = out / "trials" / str(best["trial"]), tmp_path / "again"
    rig.halay("train", config=out / "best.toml", out=again, eval_every=4, log_every=9)
    assert rig.losses(trial) == rig.losses(again)
    assert rig.metrics(trial, "eval") == rig.metrics(again, "eval")[:9]
    assert rig.metrics(trial, "eval")[-1]["loss"] == best["score"]
    assert "step 27" in (trial / "log.txt").read_text()
    assert list(trial.glob("tensorboard/events*"))
    guesses = [
        rig.predictions(weights, tmp_path / "data.csv", tmp_path / "guesses.csv")
        for weights in (out / "best.safetensors", again)
    ]
    assert guesses[0] == guesses[1]
    assert sorted(out.rglob("*.safetensors")) == [
        out / "best.safetensors",
        trial / "model.safetensors",
    ]


@pytest.mark.parametrize("method", ["halving", "tpe"])
def test_stops_repeat_no_step_and_change_nothing(method, line, out, tmp_path):
    values = {"method": method, "trials": 12, "rungs": 2, "steps": 600, "log_every": 20}
    values |= {"ranks_per_trial": 2} if method == "halving" else {"folds": 2}
    # Only the choices of halving are the same on any count of groups.
    sizes = (4, 2, 4) if method == "halving" else (3, 3, 3)
    for stop, ranks in enumerate(sizes[:2], 1):
        with jobs.Job([*rig.launcher(ranks), *line(out, **values)], tmp_path) as job:
            job.wait_for(lambda: sum(map(jobs.steps_in, trial_runs(out))) > 45 * stop)  # noqa: B023
            job.signal_rank(1, signal.SIGTERM)
            assert job.finish().status == 75
        assert rig.state_of(out) == "stopped"
    rig.run(line(out, **values), sizes[2])
    assert repeated_steps(out) == 0
    launches = [rig.records(run / "history.jsonl", "launch") for run in trial_runs(out)]
    assert {launch["step"] for own in launches for launch in own} > {0, 200}

    unbroken = tmp_path / "unbroken"
    rig.run(line(unbroken, **values), sizes[2])
    assert leaderboard(out) == leaderboard(unbroken)
    assert (out / "best.safetensors").read_bytes() == (unbroken / "best.safetensors").read_bytes()
    assert list(map(rig.losses, trial_runs(out))) == list(map(rig.losses, trial_runs(unbroken)))


def test_a_killed_trial_goes_on_from_its_checkpoint(line, out, tmp_path):
    command = line(out, "lr = [0.001]", steps=4000, checkpoint_every=100, global_batch=1)
    with jobs.Job(command, tmp_path) as job:
        job.wait_for(lambda: jobs.steps_in(out / "trials/1") > 300)
        job.process.send_signal(signal.SIGSTOP)
        assert rig.state_of(out) == "live"
    assert (rig.state_of(out), rig.state_of(out / "trials/1")) == ("failed", "failed")
    saved = jobs.last_checkpoint(out / "trials/1")
    rig.run(command)
    launches = rig.records(out / "trials/1/history.jsonl", "launch")
    assert [launch["step"] for launch in launches] == [0, saved]
    assert [record["step"] for record in rig.metrics(out / "trials/1")] == list(range(1, 4001))


def test_a_checkpoint_beyond_the_rung_is_not_taken_for_it(line, out, tmp_path):
    values = {"space": "lr = [0.001, 0.002, 1e-9]", "steps": 3000, "global_batch": 1}
    with jobs.Job(line(out, **values), tmp_path) as job:
        job.wait_for(lambda: jobs.steps_in(out / "trials/1") > 200)
        job.process.terminate()
        assert job.finish().status == 75
    values |= {"method": "halving", "halving_factor": 30, "rungs": 2}
    rig.run(line(out, **values))
    rig.run(line(tmp_path / "alone", **values))
    assert leaderboard(out) == leaderboard(tmp_path / "alone")


def test_a_budget_can_be_added_to_a_stopped_halving_search(line, out, tmp_path):
    values = {"method": "halving", "trials": 9, "steps": 6000, "rungs": 2, "log_every": 100}
    with jobs.Job(line(out, **values), tmp_path) as job:
        job.wait_for(lambda: job.log().count("at 1/3") == 9)
        job.process.terminate()
        assert job.finish().status == 75
    rig.run(line(out, time_budget=1e6, **values))
    assert [row["status"] for row in leaderboard(out)] == ["finished"] * 3 + ["stopped"] * 6
    assert repeated_steps(out) == 0


def test_only_rank_0_needs_to_see_the_folder(line, out, tmp_path):
    def on_three(**values):
        """The other ranks' --out does not exist, as on a host without a shared file system."""
        first, others = line(out, **values), line(tmp_path / "unseen", **values)
        return [*rig.launcher(1), *first, ":", "-np", 2, *others]

    values = {"method": "halving", "trials": 6, "steps": 3000, "log_every": 100}
    (scratch := tmp_path / "scratch").mkdir()
    with jobs.Job(on_three(**values), tmp_path, {"TMPDIR": scratch}) as job:
        job.wait_for(lambda: any(jobs.steps_in(run) for run in scratch.glob("halay-*/trials/*")))
        job.signal_rank(0, signal.SIGUSR1)
        assert job.finish().status == 75
    rig.run(on_three(**values), env={"TMPDIR": scratch})
    assert not (tmp_path / "unseen").exists()
    assert not list(scratch.glob("halay-*"))
    assert (repeated_steps(out), len(trial_runs(out))) == (0, 6)
    for row in leaderboard(out)[:2]:
        launches = rig.records(out / "trials" / row["trial"] / "history.jsonl", "launch")
        assert launches[-1]["step"] == 1000
    rig.run(line(tmp_path / "alone", **values))
    assert leaderboard(out) == leaderboard(tmp_path / "alone")
    assert (out / "best.safetensors").read_bytes() == (
        tmp_path / "alone/best.safetensors"
    ).read_bytes()


@pytest.mark.parametrize(("method", "most"), [("halving", 32), ("tpe", 1)])
def test_few_trials_hold_checkpoints_at_any_time(method, most, line, out, tmp_path):
    counts = []
    with jobs.Job(line(out, method=method, trials=150, rungs=2, steps=3), tmp_path) as job:
        while job.process.poll() is None:
            job.process.send_signal(signal.SIGSTOP)
            counts.append(sum((run / "checkpoints").exists() for run in out.glob("trials/*")))
            job.process.send_signal(signal.SIGCONT)
            jobs.pause()
        assert job.finish().status == 0
    # A trial that has just ended, or has been promoted without its checkpoint, adds to those.
    assert most <= max(counts) <= most + 2
    assert len(list(out.rglob("*.safetensors"))) == 2


def test_the_best_trials_keep_their_weights_in_later_launches(line, out):
    def holders():
        return {path.parent.name for path in out.glob("trials/*/model.safetensors")}

    rig.run(line(out, trials=6, keep_trials=3))
    assert holders() == {row["trial"] for row in leaderboard(out)[:3]}
    rig.run(line(out, trials=16))
    assert holders() == {row["trial"] for row in leaderboard(out)[:3]}
    (out / "study.jsonl").unlink()
    assert "study.jsonl: is missing" in rig.run(line(out, trials=6), status=2).errors[0]


def test_a_folder_that_cannot_be_written_fails_the_search_and_no_trial(line, out):
    rig.run(line(out, trials=1))
    shutil.move(out / "trials", out / "kept")
    (out / "trials").touch()
    assert "trials/2" in rig.run(line(out, trials=2), status=1).errors[0]
    assert rig.state_of(out) == "failed"
    (out / "trials").unlink()
    rig.run(line(out, trials=2))
    assert [row["status"] for row in leaderboard(out)] == ["finished"] * 2


def test_tpe_stops_the_trials_that_the_rule_says(line, out):
    rig.run(line(out, method="tpe", trials=25, rungs=3, global_batch=20))
    scores = {}
    for run in trial_runs(out):
        scores[int(run.name)] = {each["step"]: each["loss"] for each in rig.metrics(run, "eval")}
    for rung, following in (3, 9), (9, 27):
        rivals = []
        for own in (scores[number] for number in sorted(scores) if rung in scores[number]):
            rivals.append(own[rung])
            place = sum(score < own[rung] for score in rivals)
            assert (following in own) == (place < len(rivals) / 3)
    assert {row["share"] for row in leaderboard(out)} == {"1", "0.3333", "0.1111"}
