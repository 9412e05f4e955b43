"""Tests whole jobs of the Python package. tests/ranks/ covers each of its public names."""

import json
import re
import shutil
import sys
import textwrap

import pytest
import torch

import jobs
import rig

SCRIPTS = rig.ROOT / "tests/program/scripts"
PRELUDE = """\
import os, signal, sys, time
import numpy as np
import halay.numpy as hvd
one = np.ones(1)
"""


def script(text, init=True):
    start = "hvd.init()\nrank = hvd.rank()\n" if init else ""
    return [sys.executable, "-u", "-c", PRELUDE + start + textwrap.dedent(text)]


@pytest.mark.parametrize("ranks", [pytest.param(2, marks=pytest.mark.slow), 3])
def test_each_name_of_horovod_torch(ranks):
    suite = rig.suite(sys.executable, rig.ROOT / "tests/ranks")
    outcome = rig.run(suite, ranks, {"HALAY_TIMEOUT": 120})
    assert len(re.findall(r"\d{3} passed", outcome.out)) == ranks
    reasons = set(re.findall(r"SKIPPED .*: (.*)", outcome.out))
    assert reasons <= {"needs PyTorch 2.4"}


def test_features_that_need_a_current_pytorch():
    if torch.__version__ < "2.4":
        pytest.skip("GradScaler on CPUs and torch.compile need PyTorch 2.4, as environment.yml has")
    suite = rig.suite(sys.executable, "-k", "compile or scaler", rig.ROOT / "tests/ranks")
    assert "skipped" not in rig.run(suite, 2).out


@pytest.mark.parametrize("ranks", [None, 3])
def test_arrays_need_no_pytorch(ranks):
    text = """
        size = hvd.size()
        grid = np.arange(12.0).reshape(3, 4)
        hvd.allreduce_(grid[:, ::2], op=hvd.Sum)
        assert grid[1].tolist() == [4 * size, 5, 6 * size, 7]
        fixed = np.frombuffer(bytes([0, rank]), dtype=">u2")
        assert hvd.allgather(fixed).tolist() == list(range(size))
        assert hvd.broadcast(np.array(rank == 0), 0)
        assert hvd.reducescatter(np.ones((size, 2), np.float16)).tolist() == [[1, 1]]
        assert hvd.alltoall(np.arange(size)).tolist() == [rank] * size
        assert hvd.allreduce(one * 1j, op=hvd.Sum) == size * 1j
        assert hvd.allreduce(one, op=hvd.Adasum, compression=hvd.Compression.fp16) == 1
        assert "torch" not in sys.modules
        print("done")"""
    assert rig.run(script(text), ranks).out.count("done") == (ranks or 1)


def test_a_pickled_collective_takes_a_tensor_without_its_front_end():
    text = """
        import torch
        print(hvd.allreduce(torch.nn.Parameter(torch.ones(1))).item())
        assert "halay.torch" not in sys.modules"""
    assert rig.run(script(text)).out == "1.0\n"


def test_calls_outside_a_job_are_refused_and_a_job_can_start_again():
    text = """
        for _ in range(2):
            for call in hvd.rank, hvd.barrier, lambda: hvd.allreduce(one):
                try:
                    call()
                except ValueError as error:
                    print(error)
            pair = hvd.ProcessSet([0, 2])
            hvd.init(process_sets=[pair])
            hvd.init()
            assert not pair.included() or hvd.allreduce(one, op=hvd.Sum, process_set=pair) == 2
            hvd.shutdown()
            assert not hvd.is_initialized() and pair.process_set_id is None"""
    assert rig.run(script(text, init=False), 3).out.count("use hvd.init()") == 3 * 2 * 3


def test_rank_lists_and_mpi4py_communicators():
    pytest.importorskip("mpi4py")
    text = """
        from mpi4py import MPI
        rank = MPI.COMM_WORLD.rank
        half = MPI.COMM_WORLD.Split(rank % 2)
        for comm in half, [2, 0] if rank != 1 else [1]:
            hvd.init(comm)
            assert sorted(hvd.allgather_object(rank)) == ([1] if rank == 1 else [0, 2])
            hvd.shutdown()
        own = hvd.ProcessSet(half)
        hvd.init(MPI.COMM_WORLD, [own])
        total = hvd.allreduce(one * rank, op=hvd.Sum, process_set=own)
        os.write(1, f"{rank} {own.ranks} {total[0]};".encode())
        hvd.shutdown()
        MPI.Finalize()
        time.sleep(0.2)"""
    lines = rig.run(script(text, init=False), 3).out
    assert all(part in lines for part in ["0 [0, 2] 2.0", "1 [1] 1.0", "2 [0, 2] 2.0"])


def test_a_rank_that_skips_an_operation_is_named_and_the_job_stays_usable():
    text = """
        try:
            hvd.allreduce(one, name="b" if rank == 2 else "a")
        except hvd.HorovodInternalError as error:
            sys.stdout.write(f"{rank}: {error}\\n")
        assert hvd.allreduce_(one, name="after") == 1"""
    env = {"HOROVOD_STALL_SHUTDOWN_TIME_SECONDS": 8, "HOROVOD_STALL_CHECK_TIME_SECONDS": 4}
    outcome = rig.run(script(text), 3, env)
    culprit = r"rank 2 on \S+ has not submitted 'allreduce.a'"
    assert re.search(f"0: after 8 s, {culprit}", outcome.out)
    assert len(re.findall(f"after 4 s, {culprit}.*; still waiting", outcome.log)) == 1
    assert re.search("has not submitted .*; it waits for 'allreduce.[ab]'", outcome.log)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise KeyError('planted')", "KeyError: 'planted'"),
        ("sys.exit(0)", r"rank 1 on \S+ has shut down without submitting 'allreduce.noname.0'"),
        ("os.kill(os.getpid(), signal.SIGSTOP)", r"no answer from rank 1 on \S+ .* frozen"),
    ],
)
def test_a_fault_of_one_rank_ends_the_job(fault, message, tmp_path):
    command = [*rig.launcher(3), *script(f"if rank == 1: {fault}\nhvd.allreduce(one)")]
    with jobs.Job(command, tmp_path, {"HALAY_TIMEOUT": 8}) as job:
        outcome = job.finish()
    assert outcome.status != 0
    assert re.search(message, outcome.log)


def test_a_join_fails_if_a_rank_has_left_instead():
    log = rig.run(script("if rank != 1: hvd.join()"), 3, status=1).log
    assert re.search(r"rank 1 on \S+ has shut down without joining", log)


def test_a_wait_lets_threads_run_and_can_be_interrupted():
    text = """
        import threading
        if rank == 0:
            handle = hvd.allreduce_async(one, name="late")
            try:
                threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
                hvd.synchronize(handle)
            except KeyboardInterrupt:
                print("interrupted")
        hvd.barrier()
        assert (hvd.allreduce(one, name="late") if rank else hvd.synchronize(handle)) == 1"""
    assert rig.run(script(text), 2).out.split() == ["interrupted"]


def test_a_forked_child_leaves_the_job_alone():
    text = """
        if os.fork() == 0:
            sys.exit()
        assert os.wait()[1] == 0
        print(hvd.allreduce(one, op=hvd.Sum)[0])"""
    assert rig.run(script(text), 2).out.count("2.0") == 2


def test_horovods_variables(tmp_path):
    env = {"HOROVOD_CYCLE_TIME": 5, "HOROVOD_AUTOTUNE": 1, "HOROVOD_TIMELINE": tmp_path / "t.json"}
    log = rig.run(script("hvd.allreduce(one)"), 2, env).log
    assert log.count("no effect on halay: HOROVOD_AUTOTUNE, HOROVOD_CYCLE_TIME\n") == 1
    assert json.loads((tmp_path / "t.json").read_text())[-1]["name"] == "allreduce"
    log = rig.run(script(""), env={"HOROVOD_FUSION_THRESHOLD": "64MB"}, status=1).log
    assert "HOROVOD_FUSION_THRESHOLD must be a number, 0 or more, not '64MB'" in log


@pytest.mark.cluster
def test_ranks_across_hosts():
    text = """
        place = [hvd.local_rank(), hvd.local_size(), hvd.cross_rank(), hvd.cross_size()]
        assert hvd.allgather_object(place) == [[0, 2, 0, 2], [1, 2, 0, 1], [0, 1, 1, 2]]
        assert not hvd.is_homogeneous()
        print(hvd.allreduce(np.full(100_000, rank), op=hvd.Sum).mean())"""
    assert rig.run([*rig.on_hosts(2, 1), *script(text)]).out.count("3.0") == 3


@pytest.mark.parametrize(("gpus", "route"), [("0,1,2", "through NCCL"), ("0,0,0", "pinned host")])
def test_tensors_on_stand_in_gpus(gpus, route):
    outcome = rig.run(rig.tensors_script(), 3, rig.stand_ins(gpus=gpus) | {"HALAY_TIMEOUT": 30})
    assert route in outcome.log
    assert len(re.findall("on the CPU, but rank 1 .*? on a GPU", outcome.out)) == 3


def elastic(folder, *faults):
    return [sys.executable, SCRIPTS / "elastic_training.py", folder, *faults]


@pytest.fixture(scope="module")
def unbroken_weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("elastic")
    rig.run(elastic(folder))
    return torch.load(folder / "result.pt")[0]


def assert_result(folder, weights, sizes):
    found = torch.load(folder / "result.pt")
    torch.testing.assert_close(found[0], weights, rtol=1e-9, atol=0)
    assert found[1:] == [18, sizes]


@pytest.mark.slow
def test_an_elastic_job_goes_on_from_its_commit_after_a_kill(unbroken_weights, tmp_path):
    line = [rig.HALAY, "run", "-np", 3, "--max-restarts", 1, "--", *elastic(tmp_path, "kill:9")]
    rig.run(line, cwd=tmp_path)
    assert_result(tmp_path, unbroken_weights, [3])
    assert not list(tmp_path.glob(".halay-*"))


@pytest.mark.slow
@pytest.mark.parametrize("launcher", [rig.launcher(3), [rig.HALAY, "run", "-np", 3, "--"]])
def test_the_same_command_finds_a_stopped_jobs_commits(launcher, unbroken_weights, tmp_path):
    line = [*launcher, *elastic(tmp_path, "stop:7")]
    rig.run(line, cwd=tmp_path, status=75)
    [folder] = tmp_path.glob(".halay-*")
    assert folder.stat().st_mode & 0o777 == 0o700
    assert "going on" not in rig.run(elastic(tmp_path), cwd=tmp_path).log
    assert "going on from commit 4" in rig.run(line, cwd=tmp_path).log
    assert_result(tmp_path, unbroken_weights, [3])
    assert not list(tmp_path.glob(".halay-*"))


@pytest.mark.slow
def test_a_finished_jobs_commits_are_not_taken_for_the_next_ones(unbroken_weights, tmp_path):
    env = {"HALAY_STATE_DIR": tmp_path / "state"}
    # Training finishes, and then the script fails to save its result.
    rig.run(elastic(tmp_path / "nowhere"), env=env, status=1)
    assert "the last job has finished" in rig.run(elastic(tmp_path), 3, env).log
    assert_result(tmp_path, unbroken_weights, [])
    assert (tmp_path / "state/finished-1/state0.odd").exists()


@pytest.mark.slow
def test_a_stopped_job_resumes_on_other_ranks_past_a_damaged_commit(unbroken_weights, tmp_path):
    env = {"HALAY_STATE_DIR": tmp_path / "state"}
    log = rig.run(elastic(tmp_path, "stop:7"), 3, env, status=75).log
    assert f"stopping at commit 4, which is in {tmp_path}/state" in log
    newest = tmp_path / "state/state0.even"
    newest.write_bytes(newest.read_bytes()[:-1])
    assert f"{newest} is damaged" in rig.run(elastic(tmp_path), 2, env).log
    assert_result(tmp_path, unbroken_weights, [2])


def test_the_base_state_commits_and_resumes_without_pytorch(tmp_path):
    text = """
        from halay._elastic.run import run
        from halay._elastic.state import State

        @run
        def train(state):
            while len(state.draws) < 4:
                state.draws.append(np.random.randint(1000))
                if len(state.draws) == 2:
                    signal.raise_signal(signal.SIGUSR1)
                state.commit()

        np.random.seed(0)
        train(state := State({"draws": []}))
        assert "torch" not in sys.modules
        np.random.seed(0)
        assert state.draws == [np.random.randint(1000) for _ in range(4)]"""
    env = {"HALAY_STATE_DIR": tmp_path}
    rig.run(script(text), 2, env, status=75)
    assert "from commit 2" in rig.run(script(text), 2, env).log


def test_a_commit_that_the_release_stored_resumes(tmp_path):
    """The Python package of release e1afaca wrote the fixture, which must never be regenerated.

    It ran `train.py 8` on 2 ranks, and `expected.json` is what it printed when it resumed.
    """
    stored = shutil.copytree(rig.ROOT / "tests/fixtures/elastic-e1afaca", tmp_path / "stored")
    outcome = rig.run(
        [sys.executable, stored / "train.py"], 3, {"HALAY_STATE_DIR": stored / "state"}
    )
    assert "from commit 8" in outcome.log
    expected = json.loads((stored / "expected.json").read_text())
    assert outcome.json() == expected | {"weights": pytest.approx(expected["weights"], rel=1e-9)}


@pytest.mark.slow
def test_an_elastic_job_takes_on_a_new_rank(unbroken_weights, tmp_path):
    discover = tmp_path / "discover"
    discover.write_text(f"#!/bin/sh\n[ -e {tmp_path}/pause:5 ] && n=3\necho localhost:${{n:-2}}\n")
    discover.chmod(0o755)
    line = [rig.HALAY, "run", "-np", 2, "--min-np", 2, "--host-discovery-script", discover]
    rig.run([*line, "--", *elastic(tmp_path, "pause:5")], cwd=tmp_path)
    assert_result(tmp_path, unbroken_weights, [3])


def test_the_package_has_the_program():
    process = rig.start([sys.executable, "-m", "halay", "--version"])
    assert rig.finish(process).out == rig.halay("--version").out
