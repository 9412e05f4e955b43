"""Tests how Python ranks exit and restart, and how their child processes behave."""

import contextlib
import os
import re
import signal
import sys
from pathlib import Path

import pytest
import torch

import rig
from jobs import Job
from test_python import SCRIPTS, script

RUN = [rig.HALAY, "run", "-np", 3]


@pytest.mark.parametrize("condition", ["rank == 0", "rank != 0"])
def test_only_some_ranks_shut_down(condition):
    outcome = rig.run(script(f"if {condition}: hvd.shutdown()"), 3, {"HALAY_TIMEOUT": 20})
    assert "warning" not in outcome.log


@pytest.mark.parametrize("way", ["sys.exit(2)", "raise SystemExit(2)"])
def test_one_ranks_status_is_the_jobs(way):
    text = f"if rank == 1: {way}\nhvd.allreduce(one)"
    assert "restart" not in rig.run([*RUN, "--max-restarts", 1, *script(text)], status=2).log


def test_ctrl_c_is_a_keyboard_interrupt(tmp_path):
    text = """
        try:
            print("up")
            time.sleep(100)
        finally:
            time.sleep(2 * rank)
            os.write(1, b"tidied;")"""
    with Job(["env", "--default-signal", *RUN, *script(text)], tmp_path) as job:
        job.wait_for(lambda: job.log().count("up") == 3)
        job.process.send_signal(signal.SIGINT)
        outcome = job.finish()
    assert (outcome.status, outcome.log.count("tidied;")) == (130, 3)
    assert "KeyboardInterrupt" in outcome.log


def test_a_ranks_children_are_not_that_rank():
    text = f"""
        import subprocess
        alone = "import halay.numpy as hvd; hvd.init(); print('size', hvd.size())"
        for line in ["{rig.HALAY}", "doctor"], [sys.executable, "-c", alone]:
            subprocess.run(line, env=dict(os.environ), check=True)
        if os.fork() == 0:
            assert hvd.rank() == rank
            try:
                hvd.allreduce(one)
            except RuntimeError as error:
                print(error)
            sys.exit()
        assert os.wait()[1] == 0
        assert hvd.allreduce(one, op=hvd.Sum) == 2"""
    shown = rig.run(script(text), 2, limit=120).out
    for part in "correct on 1 rank", "size", "only the rank itself can communicate":
        assert shown.count(part) == 2


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_sigterm_that_also_reaches_the_workers_saves(start, tmp_path):
    line = [*rig.launcher(2), sys.executable, SCRIPTS / "loading_training.py", start]
    with Job(line, tmp_path, {"HALAY_STATE_DIR": tmp_path / "state"}) as job:
        job.wait_for(lambda: job.log().count("loading") == 2)
        ranks = [job.pid_of(rank) for rank in range(2)]
        workers = set(job.processes()) - {job.process.pid, *ranks}
        assert len(workers) >= 2
        for pid in *workers, *ranks:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
        outcome = job.finish()
    assert outcome.status == 75
    assert "stopping at commit 1," in outcome.log


def scheduled(folder, rate=0.1, place="outside", fatal_step=0):
    return [sys.executable, SCRIPTS / "scheduled_training.py", folder, rate, place, fatal_step]


def result_of(folder):
    return torch.load(folder / "result.pt")["1.weight"].tolist()


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scheduled")
    rig.run(scheduled(folder), 3)
    return result_of(folder)


@pytest.mark.slow
@pytest.mark.parametrize("place", ["outside", "inside", "fast-forwarded"])
def test_a_restart_rewinds_neither_a_scheduler_nor_dropout(place, unbroken, tmp_path):
    line = [*RUN, "--max-restarts", 1, *scheduled(tmp_path, place=place, fatal_step=4)]
    assert "going on from commit 3" in rig.run(line, cwd=tmp_path).log
    assert result_of(tmp_path) == unbroken


@pytest.mark.slow
def test_a_scheduler_that_is_made_afresh_starts_afresh_after_a_restart(tmp_path):
    rig.run(scheduled(tmp_path, place="afresh"), 3)
    expected = result_of(tmp_path)
    line = [*RUN, "--max-restarts", 1, *scheduled(tmp_path, place="afresh", fatal_step=5)]
    assert "going on from commit 4" in rig.run(line, cwd=tmp_path).log
    assert result_of(tmp_path) == expected


@pytest.mark.slow
def test_another_experiments_commits_are_neither_taken_nor_lost(unbroken, tmp_path):
    env = {"HALAY_STATE_DIR": tmp_path / "state"}
    rig.run(scheduled(tmp_path, rate=0.2, fatal_step=4), 3, env, status=137)
    [error] = rig.run(scheduled(tmp_path), 3, env, status=2).errors
    assert "an unfinished run that began with lr 0.2, not 0.1" in error
    assert "going on from commit 3" in rig.run(scheduled(tmp_path, rate=0.2), 3, env).log
    rig.run(scheduled(tmp_path), 3, env)
    assert result_of(tmp_path) == unbroken
    assert (tmp_path / "state/finished-1/state0.even").exists()


def test_a_timeline_replaces_no_other_file(tmp_path):
    (tmp_path / "data.json").write_text("[1, 2]")
    log = rig.run(script(""), env={"HOROVOD_TIMELINE": tmp_path / "data.json"}, status=1).log
    assert "is not a timeline" in log
    assert (tmp_path / "data.json").read_text() == "[1, 2]"


def test_nccl_built_gives_the_version():
    cache = (rig.BUILD / "CMakeCache.txt").read_text()
    expected = 0
    if (rig.BUILD / "lib/libhalay_nccl.so").exists():
        header = Path(re.search("NCCL_INCLUDE_DIR:PATH=(.*)", cache)[1], "nccl.h").read_text()
        parts = [int(re.search(f"NCCL_{p} (\\d+)", header)[1]) for p in ("MAJOR", "MINOR", "PATCH")]
        expected = 10_000 * parts[0] + 100 * parts[1] + parts[2]
    assert rig.run(script("print(hvd.nccl_built())")).json() == expected


@pytest.mark.cluster
def test_a_compressed_average_across_hosts_does_not_overflow():
    text = """
        for count in 1, 100_000:
            values = np.full(count + 2, 40000, np.float32)
            values[:2] = -np.inf, 2.0**-20
            assert (hvd.allreduce(values, compression=hvd.Compression.fp16) == values).all()"""
    rig.run([*rig.on_hosts(1, 1, 1, 1), *script(text)])
