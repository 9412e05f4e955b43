"""The survivors of a lost rank save their last step, and `halay run` goes on from it."""

import json
import os
import re
import signal
import sys

import pytest

import manual
import rig
from jobs import ENDLESS, Job, assert_same_run, last_checkpoint, steps_in, train_line

RUN = [rig.HALAY, "run", "-np", 3]
LOSE_RANK = rig.BUILD / "tests/lose_rank"
MLP = ["--model", rig.EXAMPLES / "mlp.toml", "--set", "width=64"]


def launch_steps(out):
    records = map(json.loads, (out / "history.jsonl").read_text().splitlines())
    return [record["step"] for record in records if record["event"] == "launch"]


def results(out):
    lines = (out / "metrics.jsonl").read_text().splitlines()
    records = [json.loads(line) | {"samples_per_second": 0, "time": 0} for line in lines]
    files = [*out.glob("*.safetensors"), out / "checkpoints/step-30.safetensors"]
    return records, {path.name: path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def unharmed(tmp_path_factory):
    out = tmp_path_factory.mktemp("unharmed") / "run"
    rig.run([LOSE_RANK, out], ranks=3)
    return results(out)


@pytest.mark.parametrize(
    ("moment", "rank", "step"),
    [
        ("step", 2, 14),
        ("exception", 0, 14),
        ("unwritten-records", 0, 14),
        ("evaluation", 0, 10),
        ("epoch-end", 1, 10),
        ("save", 0, 10),
        ("last-step", 0, 30),
    ],
)
def test_a_death_at_any_moment_changes_no_record_and_no_weight(moment, rank, step, unharmed, out):
    outcome = rig.run([*RUN, LOSE_RANK, out, moment, rank])
    assert re.fullmatch(rf"rank {rank} on \S+ was ended by signal 9|planted", *outcome.errors)
    assert launch_steps(out) == [0, step]
    assert results(out) == unharmed
    assert not (out / ".rescue").exists()
    if rank > 0:
        assert f"rank 0 has saved step {step}" in outcome.log
    assert [end["state"] for end in rig.records(out / "history.jsonl", "end")][-2:] == [
        "failed",
        "finished",
    ]


def test_restarts_that_get_no_further_come_to_an_end(tmp_path):
    anew = 'out=$1/$HALAY_RESTART_COUNT; unset HALAY_RESTART_COUNT; exec "$0" $out step 1'
    outcome = rig.run([*RUN, "sh", "-c", anew, LOSE_RANK, tmp_path], status=1)
    assert len(list(tmp_path.iterdir())) == 1 + 5
    assert "has got no further in 5 launches" in outcome.errors[-1]


def test_a_failure_after_training_is_no_lost_rank(out):
    outcome = rig.run([*RUN, "sh", "-c", '"$0" "$1"; exit 255', LOSE_RANK, out], status=1)
    assert "restart" not in outcome.log
    assert "signal" not in outcome.log


def soak(data, *words, env=None):
    line = [sys.executable, rig.ROOT / "scripts/soak", "--data", data, "--kills", *words]
    return rig.run(line, env=env).out


def test_kills_at_random_moments_repeat_no_more_than_a_step(unbroken_run):
    assert "5 kills" in soak(unbroken_run[0], 5, "--checkpoint-every", 3)


def test_kills_lose_and_repeat_no_evaluation_within_an_epoch(unbroken_run):
    assert "3 kills" in soak(unbroken_run[0], 3, *MLP, "--validation", 0.3, "--eval-every", 2)


def test_spare_copies_outlast_kills_and_changes_of_shape(unbroken_run):
    # This seed takes both kinds of sharding.
    assert "4 kills" in soak(unbroken_run[0], 4, "--slices", 4, "--freeze", "conv1.*", "--seed", 1)


@pytest.mark.parametrize("flags", [[], ["--shard", "optimizer", "--spare-copies", 1]], ids=len)
def test_gpus_save_the_last_step_that_they_have_applied(flags, unbroken_run):
    words = [2, *MLP, "--device", "cuda", *flags]
    assert "2 kills" in soak(unbroken_run[0], *words, env=rig.stand_ins())


@pytest.mark.cluster
@pytest.mark.slow
@pytest.mark.parametrize("cluster", ["hosts", "slurm"])
def test_a_job_goes_on_without_a_lost_host(cluster, unbroken_run):
    rig.beside_hosts(1)
    flags = ["--cluster", cluster, "--shard", "parameters", "--spare-copies", 1]
    assert "of a host for good" in soak(unbroken_run[0], 3, *MLP, *flags)


@pytest.mark.cluster
@pytest.mark.slow
def test_a_job_waits_for_the_only_host_that_sees_its_folder(tiny_data, tmp_path):
    login = tmp_path / "login"
    enter = f'exec {rig.ROOT}/scripts/hosts --enter "$@"'
    login.write_text(f"#!/bin/sh\n[ -e {tmp_path}/$1-is-down ] && exit 255\n{enter}\n")
    login.chmod(0o755)
    line = [*rig.beside_hosts(2), "env", f"OMPI_MCA_plm_rsh_agent={login}"]
    line += [f"PRTE_MCA_plm_ssh_agent={login}", rig.HALAY, "run", "-H", "host1,host2", "sh", "-c"]
    line += [f'exec "$@" --out {tmp_path}/$(hostname)', "sh"]
    with Job([*line, *train_line(tiny_data, None, steps=400)], tmp_path) as job:
        job.wait_for((tmp_path / "host1/model.safetensors").exists)
        (tmp_path / "host1-is-down").touch()
        job.signal_rank(1, signal.SIGKILL)
        job.wait_for(lambda: job.log().count("; restarting") == 2)
        (tmp_path / "host1-is-down").unlink()
        assert job.process.wait(rig.LIMIT_SECONDS) == 0, job.log()
    assert steps_in(tmp_path / "host1") == 400
    assert not (tmp_path / "host2").exists()


def harm(launcher, line, out, number=signal.SIGKILL, victim=lambda job: job.pid_of(0)):
    """Returns the job's outcome, and the steps that it had recorded before the signal."""
    with Job([*launcher, *line], out.parent) as job:
        job.wait_for(lambda: steps_in(out) > 70)  # An epoch has 58 steps.
        pid, steps = victim(job), steps_in(out)
        os.kill(pid, number)
        return job.finish(), steps


def test_under_mpirun_alone_a_survivor_saves_within_the_grace_period(unbroken_run, out):
    data, unbroken = unbroken_run
    outcome, _ = harm(rig.launcher(3), train_line(data, out), out)
    assert outcome.status != 0
    assert last_checkpoint(out) >= steps_in(out) - 1
    rig.run(train_line(data, out), ranks=3)
    assert_same_run(out, unbroken)


def test_a_frozen_rank_0_costs_no_step(unbroken_run, out):
    data, unbroken = unbroken_run
    outcome, steps = harm(RUN, train_line(data, out, timeout=3), out, signal.SIGSTOP)
    assert (outcome.status, len(outcome.errors)) == (0, 1)
    assert "no answer from rank 0" in outcome.errors[0]
    assert launch_steps(out)[1] >= steps - 1
    assert_same_run(out, unbroken)


def test_a_rank_dies_with_its_shell_and_a_limit_on_restarts_holds(tiny_data, out):
    def shell_of_rank_1(job):
        return min(pid for pid, found in job.processes().items() if "PMIX_RANK=1" in found)

    line = train_line(tiny_data, out, **ENDLESS)
    outcome, _ = harm([*RUN, "--max-restarts", 0], line, out, victim=shell_of_rank_1)
    assert (outcome.status, launch_steps(out)) == (1, [0])
    assert last_checkpoint(out) >= steps_in(out) - 1


def test_without_spare_copies_a_sharded_job_falls_back_and_says_so(unbroken_run, out):
    data, unbroken = unbroken_run
    outcome, _ = harm(RUN, train_line(data, out, shard="optimizer"), out)
    assert outcome.status == 0
    assert "a share of the state is gone, so the job falls back to its last" in outcome.log
    assert launch_steps(out)[1] % 58 == 0
    assert_same_run(out, unbroken)


def test_a_survivor_writes_nothing_into_another_folder(tiny_data, out, tmp_path):
    other = tmp_path / "other"
    rig.run(train_line(tiny_data, other, steps=1))
    before = rig.contents(other)
    own = f'[ $RANK = 0 ] && exec "$@" --out {out}; exec "$@" --out {other}'
    line = ["sh", "-c", own, "sh", *train_line(tiny_data, None, **ENDLESS)]
    outcome, _ = harm([*RUN, "--max-restarts", 0], line, out)
    assert "no other rank sees the run folder" in outcome.log
    assert rig.contents(other) == before


@pytest.mark.parametrize("other", ["sync-every", "model-parallel"])
def test_spare_copies_are_refused_where_they_cannot_help(other, tiny_data, out):
    line = [*train_line(tiny_data, out, spare_copies=1), f"--{other}", 2]
    [error] = rig.run(line, status=2).errors
    assert error == f"--spare-copies and --{other} cannot be combined"


def test_the_manuals_example(tiny_data, tmp_path):
    script = manual.code("lost-ranks.md", "kill -KILL", {"DIR": tiny_data, "-ge 200": "-ge 20"})
    script = script.replace("--epochs 1", "--steps 60 --no-eval")
    outcome = manual.shell(script, tmp_path, {"PATH": rig.path_with_halay()})
    saved = int(re.search(r"(?:has saved|;) step (\d+)", outcome.log)[1])
    assert launch_steps(tmp_path / "runs/lost") == [0, saved]
