"""Checks that no output destroys a user's file, and that two jobs never mix their outputs."""

import json
import os
import shlex
import signal

import numpy as np
import pytest

import rig
from jobs import ENDLESS, Job, steps_in, train_line

NO_LOCKS = {"LD_PRELOAD": rig.BUILD / "tests/libno_locks.so"}
MLP = rig.EXAMPLES / "mlp.toml"


def write_table(path, rows):
    values = np.random.default_rng(0).integers(0, 2, (rows, 3))
    np.savetxt(path, values, "%d", ",", header="a,b,label", comments="")
    return path


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Writes a table, and trains two models on it with different seeds."""
    folder = tmp_path_factory.mktemp("trained")
    table = write_table(folder / "table.csv", 30)
    for seed in 0, 1:
        rig.train(model=MLP, data=table, out=folder / str(seed), steps=1, seed=seed)
    return table, [folder / f"{seed}/model.safetensors" for seed in (0, 1)]


def predict_line(trained, out, model=0, data=None):
    table, weights = trained
    return [rig.HALAY, "predict", *rig.flags(weights=weights[model], data=data or table, out=out)]


@pytest.mark.parametrize("target", ["data", "notes.txt", "link", "run/metrics.jsonl", "run"])
def test_a_timeline_replaces_nothing_else(target, tiny_data, out, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "link").symlink_to("notes.txt")
    path = next(tiny_data.iterdir()) if target == "data" else tmp_path / target
    before = rig.contents(tmp_path)
    rig.run(train_line(tiny_data, out, steps=1, timeline=path), status=2)
    assert rig.contents(tmp_path) == before


def test_a_timeline_may_be_written_again_or_to_a_pipe(tiny_data, out):
    for steps in 1, 2:
        rig.run(train_line(tiny_data, out, steps=steps, timeline=out / "trace.json"))
        assert json.loads((out / "trace.json").read_text())["traceEvents"]
    assert rig.run(train_line(tiny_data, out, steps=20, timeline="/dev/stdout")).json()


def test_predictions_do_not_replace_a_part_of_the_data(tiny_data, out):
    rig.run(train_line(tiny_data, out, steps=1))
    line = [rig.HALAY, "predict", "--weights", out / "model.safetensors", "--data", tiny_data]
    assert "is part of --data" in rig.run([*line, "--out", next(tiny_data.iterdir())], status=2).log
    for _ in range(2):
        rig.run([*line, "--out", tiny_data / "guesses.csv"])


@pytest.mark.parametrize("name", ["model.safetensors", "metrics.jsonl", "checkpoints/new.csv"])
def test_predictions_do_not_replace_a_part_of_a_run(name, trained):
    run = trained[1][1].parent
    before = rig.contents(run)
    rig.run(predict_line(trained, run / name), status=2)
    assert rig.contents(run) == before


def test_predictions_go_through_links_and_pipes(trained, tmp_path):
    rig.run(predict_line(trained, tmp_path / "plain.csv"))
    expected = (tmp_path / "plain.csv").read_text()
    target, link, pipe = tmp_path / "target.csv", tmp_path / "link.csv", tmp_path / "pipe"
    link.symlink_to(target.name)
    rig.run(predict_line(trained, link, model=1))
    target.chmod(0o600)
    rig.run(predict_line(trained, link))
    assert (link.is_symlink(), target.read_text()) == (True, expected)
    assert target.stat().st_mode & 0o777 == 0o600

    os.mkfifo(pipe)
    reader = rig.start(["cat", pipe])
    rig.run(predict_line(trained, pipe))
    assert (rig.finish(reader, 30).out, pipe.is_fifo()) == (expected, True)

    (tmp_path / "stdout").symlink_to("/proc/self/fd/1")
    for name in "-", "stdout":
        line = shlex.join(map(str, predict_line(trained, name)))
        rig.run(["sh", "-c", f"(echo before; {line}; echo after) > all"], cwd=tmp_path)
        assert (tmp_path / "all").read_text() == f"before\n{expected}after\n"


def test_two_jobs_on_one_file_leave_one_whole_result(trained, tmp_path):
    data = write_table(tmp_path / "long.csv", 200_000)
    for model in 0, 1:
        rig.run(predict_line(trained, tmp_path / f"{model}.csv", model, data))
    both = [rig.start(predict_line(trained, tmp_path / "both.csv", n, data)) for n in (0, 1)]
    assert [rig.finish(each).status for each in both] == [0, 0]
    alone = [(tmp_path / f"{model}.csv").read_bytes() for model in (0, 1)]
    assert (tmp_path / "both.csv").read_bytes() in alone
    assert not list(tmp_path.glob("*.partial"))


def test_a_killed_jobs_partial_file_is_cleared_away(trained, tmp_path):
    data = write_table(tmp_path / "long.csv", 500_000)
    with Job(predict_line(trained, tmp_path / "out.csv", data=data), tmp_path) as job:
        job.wait_for(lambda: any(path.stat().st_size for path in tmp_path.glob("*.partial")))
        job.process.kill()
    assert list(tmp_path.glob("*.partial"))
    rig.run(predict_line(trained, tmp_path / "out.csv"))
    assert not list(tmp_path.glob("*.partial"))


def test_a_file_system_without_locks_still_keeps_a_second_job_out(tiny_data, out, tmp_path):
    with Job(train_line(tiny_data, out, **ENDLESS), tmp_path, NO_LOCKS) as job:
        job.wait_for(lambda: steps_in(out) > 2)
        second = rig.run(train_line(tiny_data, out), env=NO_LOCKS, status=2)
        assert "another job is using this --out" in second.errors[0]
    rig.run(train_line(tiny_data, out, steps=steps_in(out) + 1), env=NO_LOCKS)


@pytest.mark.cluster
@pytest.mark.slow
def test_locks_that_hold_on_one_host_only(tiny_data, out, tmp_path):
    rig.beside_hosts(1)
    env = NO_LOCKS | {"HALAY_TEST_LOCKS": "local"}
    elsewhere = ["unshare", "--uts", "sh", "-c", 'hostname other; exec "$@"', "sh"]
    with Job(
        train_line(tiny_data, out, global_batch=1, accumulate=1, **ENDLESS), tmp_path, env
    ) as job:
        job.wait_for(lambda: steps_in(out) > 20)
        line = [*elsewhere, *train_line(tiny_data, out, global_batch=1, accumulate=1)]
        rig.run(line, env=env, status=2)
        # A stopped job looks dead, so another takes over. The first must not go on when it wakes.
        job.process.send_signal(signal.SIGSTOP)
        last = steps_in(out) + 200
        rig.run([*line, "--steps", last], env=env)
        job.process.send_signal(signal.SIGCONT)
        assert "another job has taken this --out" in job.finish().errors[0]
    assert [record["step"] for record in rig.metrics(out)] == list(range(1, last + 1))


def test_other_validation_data_keeps_the_earlier_best_weights(trained, out, tmp_path):
    rig.train(model=MLP, data=trained[0], out=out, validation_data=trained[0], steps=2)
    best = (out / "best.safetensors").read_bytes()
    other = write_table(tmp_path / "other.csv", 7)
    log = rig.train(model=MLP, data=trained[0], out=out, validation_data=other, steps=4).log
    assert "the validation data or the metric has changed" in log
    assert (out / "best-until-step-2.safetensors").read_bytes() == best


@pytest.mark.cluster
def test_a_lower_keep_makes_room_on_a_full_disk(tiny_data, out):
    out.mkdir()
    first, second = (
        shlex.join(map(str, train_line(tiny_data, out, checkpoint_every=1, **values)))
        for values in ({"steps": 3}, {"steps": 4, "keep": 1})
    )
    steps = f"mount -t tmpfs -o size=64m none {out} && {first}; cat /dev/zero >{out}/rest; {second}"
    assert "resuming after step 3" in rig.run(rig.in_own_mounts(steps)).log
