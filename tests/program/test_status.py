"""halay status, --eval-every, and the times in a run's records."""

import re
import shutil
import signal
import time

import pytest

import jobs
import rig
from idx_files import write_fashion
from jobs import ENDLESS, Job, steps_in, train_line


def test_each_way_of_ending_has_its_state(tiny_data, tmp_path):
    runs = tmp_path / "runs"
    rig.train(data=tiny_data, out=runs / "done", steps=3, validation=0.2, ranks=3)
    rig.train(
        data=tiny_data, out=runs / "deep/diverged", optimizer="sgd", lr=1e30, status=1, ranks=3
    )
    for name, number in ("stopped", signal.SIGTERM), ("killed", signal.SIGKILL):
        with Job(
            [*rig.launcher(3), *train_line(tiny_data, runs / name, **ENDLESS)], tmp_path
        ) as job:
            job.wait_for(lambda: steps_in(runs / name) > 3)  # noqa: B023
            live = rig.statuses(runs)[runs / name]
            assert (live["state"], live["last_step"]) == ("live", 10**6)
            assert live["seconds_left"] > 10
            job.signal_rank(0, number)
            job.finish()
    (runs / "deep/circle").symlink_to(runs)
    before = rig.contents(runs / "done")

    found = rig.statuses(runs, runs / "done")
    assert {str(path.relative_to(runs)): each["state"] for path, each in found.items()} == {
        "deep/diverged": "diverged",
        "done": "finished",
        "killed": "failed",
        "stopped": "stopped",
    }
    assert all(each["step"] >= steps_in(path) >= each["step"] - 1 for path, each in found.items())
    done = found[runs / "done"]
    assert done["score"] == rig.metrics(runs / "done", "eval")[-2]["accuracy"]
    assert (done["metric"], done["seconds_left"]) == ("accuracy", None)
    assert found[runs / "stopped"]["score"] == rig.losses(runs / "stopped")[-1]
    assert "is not finite" in found[runs / "deep/diverged"]["error"]
    lines = rig.halay("status", runs, ranks=3).out.splitlines()
    assert lines[1].split() == [
        str(runs / "done"),
        "finished",
        "step",
        "3/3",
        "accuracy",
        f"{done['score']:#.4g}",
    ]
    assert len(lines) == 4
    assert rig.contents(runs / "done") == before


def test_a_run_that_was_killed_after_its_last_save_is_finished_by_the_next_launch(tiny_data, out):
    rig.run(train_line(tiny_data, out, steps=2))
    lines = (out / "history.jsonl").read_text().splitlines(keepends=True)
    (out / "history.jsonl").write_text("".join(lines[:-1]))
    assert rig.state_of(out) == "failed"
    rig.run(train_line(tiny_data, out, steps=2))
    assert rig.state_of(out) == "finished"


@pytest.mark.cluster
def test_a_job_on_another_host_is_live_only_while_it_lives(tiny_data, out, tmp_path):
    with Job([*rig.on_hosts(1), *train_line(tiny_data, out, **ENDLESS)], tmp_path) as job:
        job.wait_for(lambda: steps_in(out) > 0)
        assert rig.state_of(out) == "live"
        job.signal_rank(0, signal.SIGKILL)
        job.finish()
    assert rig.state_of(out) == "failed"


def test_stored_folders_of_the_release_have_a_state(tmp_path):
    stored = shutil.copytree(rig.ROOT / "tests/fixtures/format-1", tmp_path / "stored")
    found = rig.statuses(stored)
    assert [(each["state"], each["step"]) for each in found.values()] == [
        ("finished", 7),
        ("finished", 2),
    ]
    (stored / "search/trials.csv").write_text("damaged")
    (stored / "other tool").mkdir()
    (stored / "other tool/metrics.jsonl").write_text('{"loss": 1}')
    assert [each["state"] for each in rig.statuses(stored).values()] == ["finished", "failed"]
    assert "holds no run" in rig.halay("status", stored / "run/checkpoints", status=2).errors[0]


@pytest.mark.parametrize("values", [{}, {"sync_every": 3}, {"shard": "parameters"}], ids=str)
def test_eval_every_scores_those_steps_and_changes_no_weight(values, tiny_data, out, tmp_path):
    values |= {"no_eval": False, "validation": 0.2, "lr_schedule": "constant", "warmup_steps": 0}
    rig.run(train_line(tiny_data, out, steps=9, eval_every=4, metric="loss", **values), ranks=3)
    rig.run(train_line(tiny_data, out, steps=14, **values), ranks=3)
    evaluations = rig.metrics(out, "eval")
    scores = {each["step"]: each for each in evaluations if each["split"] == "validation"}
    assert list(scores) == [4, 6, 8, 9, 12, 14]

    rig.run(train_line(tiny_data, tmp_path / "plain", steps=14, **values), ranks=3)
    jobs.assert_same_run(out, tmp_path / "plain")
    rig.run(train_line(tiny_data, tmp_path / "short", steps=8, **values), ranks=3)
    assert rig.metrics(tmp_path / "short", "eval")[-2] == scores[8]


def test_a_score_within_an_epoch_can_be_the_best(tiny_data, out):
    values = {"data": tiny_data, "validation_data": tiny_data, "global_batch": 2, "lr": 0.05}
    rig.train(out=out, epochs=1, eval_every=1, metric="loss", **values)
    losses = [each["loss"] for each in rig.metrics(out, "eval") if each["split"] == "validation"]
    assert min(losses) < losses[-1]
    best = rig.halay("eval", weights=out / "best.safetensors", data=tiny_data, json=True).json()
    assert best["loss"] == pytest.approx(min(losses))
    assert (
        "drop one" in rig.train(out=out, eval_every=1, no_eval=True, status=2, **values).errors[0]
    )


def test_asynchronous_ranks_meet_for_each_evaluation(tiny_data, out):
    rig.train(
        data=tiny_data, out=out, batch=2, steps=20, sync="adag", sync_every=2, eval_every=7, ranks=3
    )
    assert [each["step"] for each in rig.metrics(out, "eval")] == [7, 14, 20]


@pytest.mark.parametrize("values", [{}, {"sync": "dynsgd", "sync_every": 4}], ids=len)
def test_records_have_the_clock_time_and_a_long_epoch_has_its_shares(values, out, tmp_path):
    data = write_fashion(tmp_path / "data", train=60000, test=11, stride=2)
    began = time.time()
    with Job(
        [
            *rig.launcher(3),
            *train_line(data, out, global_batch=1, accumulate=1, **ENDLESS | values),
        ],
        tmp_path,
    ) as job:
        job.wait_for(lambda: "time: data" in job.log())
        job.signal_rank(2, signal.SIGTERM)
        log = job.finish().log
    assert re.search(r"up to step \d+, time: data \d+%, compute \d+%, waiting \d+%", log)
    assert re.search(r"the date is 20\d\d-\d\d-\d\d\n", log)
    assert len(rig.records(out / "history.jsonl", "times")[0]["waiting"]) == 3
    assert rig.metrics(out)[-1]["epoch"] == 1
    times = [record["time"] for record in rig.records(out / "metrics.jsonl")]
    assert times == sorted(times)
    assert began < times[0] < times[-1] - 1 < time.time()
