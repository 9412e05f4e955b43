"""halay.Recorder, with which a script writes a run's records."""

import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import jobs
import rig
from pages import drawn, figure, report


def script(body, out):
    return [sys.executable, "-c", f"import sys, time, halay\nout = sys.argv[1]\n{body}", out]


def test_the_ranks_of_a_torch_script_leave_one_run(out):
    body = """
import pathlib, torch, halay.torch as hvd
hvd.init()
settings = {"lr": 0.1, "data": pathlib.Path("a"), "limit": float("inf")}
with halay.Recorder(out, steps=6, batch=30, metric="bleu", settings=settings) as run:
    for step in range(1, 7):
        run.step(step, loss=torch.tensor(1.0 / step + hvd.rank(), requires_grad=True), epoch=1)
        if step % 3 == 0:
            run.evaluation(step, bleu=step)
            run.evaluation(step, loss=2.0 / step, classes=3)
"""
    assert "Warning" not in rig.run(script(body, out), ranks=3).log
    assert rig.losses(out) == pytest.approx([1 / step for step in range(1, 7)])
    assert rig.settings(out) == {"lr": 0.1, "data": "a", "limit": "inf"}
    status = rig.statuses(out)[out]
    assert [status[key] for key in ("state", "step", "metric", "score")] == [
        "finished",
        6,
        "bleu",
        6,
    ]
    page, log = report(out)
    samples, values = drawn(figure(page, "bleu", "samples"), "g[@class='test run0']/polyline")
    assert (samples, values, log) == (
        pytest.approx([90, 180], 0.01),
        pytest.approx([3, 6], 0.01),
        "",
    )
    events = EventAccumulator(str(out / "tensorboard")).Reload()
    assert [event.value for event in events.Scalars("validation/bleu")] == [3, 6]


@pytest.mark.parametrize(
    ("body", "status", "state"),
    [
        ("with run: raise KeyError(5)", 1, "failed"),
        ("with run: sys.exit(75)", 75, "stopped"),
        ("with run: run.step(2, loss=float('nan'))", 0, "diverged"),
        ("run.step(2, loss=float('inf')); run.step(3, loss=1)", 0, "finished"),
        ("sys.exit('the data is missing')", 1, "stopped"),
        ("raise KeyError(5)", 1, "failed"),
        ("pass", 0, "stopped"),
        ("import os; os._exit(0)", 0, "failed"),
        ("run.step(0)", 1, "failed"),
    ],
)
def test_each_way_of_ending_has_its_state(body, status, state, out):
    start = "run = halay.Recorder(out, steps=3); run.step(1, loss=1)\n"
    rig.run(script(start + body, out), status=status)
    assert rig.state_of(out) == state


def test_a_script_is_live_until_it_is_killed_and_then_resumes(out, tmp_path):
    body = "run = halay.Recorder(out, steps=1000, step={0})\n"
    body += "import os\nif os.fork() == 0: sys.exit()\nos.wait()\n"
    body += "for step in range({0} + 1, 6): time.sleep(0.1); run.step(step, loss={0})\n"
    with jobs.Job(script(body.format(0) + "time.sleep(1000)", out), tmp_path) as job:
        job.wait_for(lambda: jobs.steps_in(out) == 5)
        status = rig.statuses(out)[out]
        assert (status["state"], status["seconds_left"] > 50) == ("live", True)
        assert "another job is using" in rig.run(script(body.format(0), out), status=1).log
    assert rig.state_of(out) == "failed"
    rig.run(script(body.format(3), out))
    assert rig.losses(out) == [0, 0, 0, 3, 3]


def test_no_other_runs_records_are_overwritten(tiny_data, out, tmp_path):
    body = (
        "with halay.Recorder(out, settings=dict(lr={})) as run: run.step(1, loss=1); sys.exit({})"
    )
    rig.run(script(body.format(1, 75), out), status=75)
    assert "other settings" in rig.run(script(body.format(2, 0), out), status=1).log
    rig.run(script(body.format(1, 0), out))
    rig.train(data=tiny_data, out=tmp_path / "trained", steps=1)
    before = rig.contents(tmp_path)
    assert "holds a finished run" in rig.run(script(body.format(1, 0), out), status=1).log
    assert (
        "not the record of a"
        in rig.run(script(body.format(1, 0), tmp_path / "trained"), status=1).log
    )
    assert "would be overwritten" in rig.train(data=tiny_data, out=out, status=2).errors[0]
    assert rig.contents(tmp_path) == before
    rig.run(script("with halay.Recorder(out, step=1) as run: run.step(2, loss=2)", out))
    rig.run(script("with halay.Recorder(out, step=1) as run: run.step(2, loss=3)", out))
    assert rig.records(out / "metrics-until-step-2.jsonl")[-1]["loss"] == 2
