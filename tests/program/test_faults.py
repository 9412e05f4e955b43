"""Injects faults into jobs of real ranks under the real mpirun."""

import os
import re
import signal
import socket
import time

import pytest

import rig
from jobs import ENDLESS, Job, assert_same_run, last_checkpoint, steps_in, train_line

HOST = socket.gethostname()


def sabotaged(harm, out):
    with Job([*rig.launcher(3), rig.BUILD / "tests/inject_fault", harm, out], out.parent) as job:
        return job.finish()


def test_a_killed_rank_ends_the_job_and_leaves_no_shared_memory(tiny_data, out, tmp_path):
    with Job([*rig.launcher(3), *train_line(tiny_data, out, **ENDLESS)], tmp_path) as job:
        job.wait_for(lambda: steps_in(out) > 3)
        files = job.shared_files()
        job.signal_rank(1, signal.SIGKILL)
        outcome = job.finish()
    assert outcome.status != 0
    assert re.search(rf"rank 1 with PID \d+ on node {HOST} exited on\ssignal 9", outcome.log)
    assert outcome.errors == []
    assert files
    assert [path for path in files if path.exists()] == []
    # The killed job's lock on the run folder is gone, so a new job can start.
    rig.run(train_line(tiny_data, out, steps=steps_in(out) + 1))


@pytest.mark.parametrize(("harm", "cause"), [("throw", "error: planted"), ("exit", "rank 1 with")])
def test_a_rank_that_leaves_ends_the_job(harm, cause, out):
    outcome = sabotaged(harm, out)
    assert outcome.status != 0
    assert cause in outcome.log
    assert "no answer" not in outcome.log


@pytest.mark.parametrize(("frozen", "algorithm"), [(0, "auto"), (2, "ring")])
def test_a_frozen_rank_is_named_after_a_warning(frozen, algorithm, tiny_data, out, tmp_path):
    line = train_line(tiny_data, out, timeout=4, algorithm=algorithm, **ENDLESS)
    # mpirun resumes stopped ranks before it kills them. No rank may blame another in that time.
    slow_end = {"OMPI_MCA_odls_base_sigkill_timeout": 2}
    with Job([*rig.launcher(4), *line], tmp_path, slow_end) as job:
        job.wait_for(lambda: steps_in(out) > 3)
        files = job.shared_files()
        job.signal_rank(frozen, signal.SIGSTOP)
        outcome = job.finish()
    assert outcome.status == 1
    assert re.match(
        rf"no answer from rank {frozen} on {HOST} for 4 s during \w+", outcome.errors[0]
    )
    assert set(re.findall(r"no answer from rank (\d)", outcome.log)) == {str(frozen)}
    assert outcome.log.index("warning: no answer") < outcome.log.index("error: no answer")
    assert [path for path in files if path.exists()] == []


def test_a_job_that_is_suspended_past_its_timeout_goes_on(tiny_data, out, tmp_path):
    line = train_line(tiny_data, out, timeout=8, **ENDLESS)
    with Job([*rig.launcher(3), *line], tmp_path) as job:
        job.wait_for(lambda: steps_in(out) > 3)
        # Rank 2 is stopped first and resumed last, so that the others stop while waiting for it.
        pids = [job.pid_of(rank) for rank in range(3)]
        for pid in reversed(pids):
            os.kill(pid, signal.SIGSTOP)
            time.sleep(0.2)
        time.sleep(8)
        steps = steps_in(out)
        for pid in pids:
            os.kill(pid, signal.SIGCONT)
            time.sleep(0.2)
        job.wait_for(lambda: steps_in(out) > steps + 20)
        assert "no answer" not in job.log()


def test_a_rank_that_skips_a_collective_is_named(out):
    message = sabotaged("skip", out).errors[0]
    assert message.startswith(f"no answer from rank 1 on {HOST} for 4 s during allreduce")
    assert "has not started this collective" in message


def test_a_slow_task_on_rank_0_is_no_fault(out):
    outcome = sabotaged("slow", out)
    assert (outcome.status, outcome.log.count("no answer")) == (0, 0)


def test_nan_on_one_rank_is_named_and_neither_applied_nor_saved(out):
    outcome = sabotaged("nan", out)
    assert outcome.status == 1
    assert f"at step 5: the gradient of fc2.weight on rank 1 on {HOST} is not" in outcome.errors[0]
    assert "was applied" not in outcome.log
    assert last_checkpoint(out) == 4


def test_a_flipped_bit_is_found_before_it_is_saved(out):
    outcome = sabotaged("flip", out)
    assert f"the weights of rank 1 on {HOST} differ from those of 2 other" in outcome.errors[0]
    assert last_checkpoint(out) == 4


def test_a_second_job_on_the_same_folder_is_refused(tiny_data, out, tmp_path):
    with Job(train_line(tiny_data, out, **ENDLESS), tmp_path) as job:
        job.wait_for(lambda: steps_in(out) > 0)
        outcome = rig.run(train_line(tiny_data, out, **ENDLESS), ranks=2, status=2)
    assert "another job is using this --out" in outcome.errors[0]


def test_a_failed_save_ends_the_job_and_the_last_good_one_stands(unbroken_run, out, tmp_path):
    data, unbroken = unbroken_run
    with Job([*rig.launcher(3), *train_line(data, out, checkpoint_every=20)], tmp_path) as job:
        job.wait_for(lambda: (out / "model.safetensors").exists())
        limit = rig.run(["prlimit", "--pid", job.pid_of(0), "--fsize=500000"])
        outcome = job.finish()
    assert (limit.status, outcome.status, len(outcome.errors)) == (0, 1, 1)
    assert re.search(r"\.safetensors.*File too large", outcome.errors[0])
    assert list(out.rglob("*.partial")) == []
    assert "resuming after step" in rig.run(train_line(data, out), ranks=3).log
    assert_same_run(out, unbroken)


@pytest.mark.cluster
def test_a_full_disk_is_reported(tiny_data, tmp_path):
    small = rig.in_own_mounts('mount -t tmpfs -o size=2m none "$0" && "$@"; ls -R "$0"')
    (tmp_path / "disk").mkdir()
    line = [*rig.launcher(3), *train_line(tiny_data, tmp_path / "disk/run", checkpoint_every=2)]
    outcome = rig.run([*small, tmp_path / "disk", *line])
    assert "No space left on device" in outcome.errors[0]
    assert "step-2.safetensors\n" in outcome.out


def test_a_checkpoint_that_is_cut_short_gives_way_to_an_older_one(tiny_data, out):
    rig.run(train_line(tiny_data, out, steps=10))
    os.truncate(out / "checkpoints/step-10.safetensors", 100_000)
    log = rig.run(train_line(tiny_data, out, steps=10)).log
    assert re.search(r"warning: .*step-10.safetensors.*using an older", log)
    assert "resuming after step 8" in log


@pytest.mark.parametrize(
    ("target", "number"), [(2, "SIGUSR1"), (0, "SIGTERM"), ("mpirun", "SIGUSR1")]
)
def test_a_signal_stops_all_ranks_at_one_step_and_the_resume_is_exact(
    target, number, unbroken_run, out, tmp_path
):
    data, unbroken = unbroken_run
    with Job([*rig.launcher(3), *train_line(data, out)], tmp_path) as job:
        job.wait_for(lambda: steps_in(out) > 70)  # An epoch has 58 steps.
        os.kill(
            job.process.pid if target == "mpirun" else job.pid_of(target), signal.Signals[number]
        )
        outcome = job.finish()
    assert (outcome.status, outcome.errors) == (75, [])
    assert f"after step {steps_in(out)}, which is saved" in outcome.log
    assert last_checkpoint(out) == steps_in(out)
    rig.run(train_line(data, out), ranks=3)
    assert_same_run(out, unbroken)


def test_tasks_that_would_each_be_alone_are_refused_but_one_process_is_not():
    scattered = rig.halay("doctor", env={"SLURM_STEP_NUM_TASKS": 3}, status=2)
    assert "srun --mpi=pmix" in scattered.errors[0]
    assert "rank 0 on" in rig.halay("doctor", env={"SLURM_NTASKS": 3, "SLURM_JOB_ID": 1}).out


def test_doctor_shows_the_job_and_says_what_to_mend():
    report = rig.halay("doctor", ranks=3, threads=4096).out
    assert re.match(r"halay [\d.]+ on Open MPI v[\d.]+, oneDNN [\d.]+, kernels for \w+\n", report)
    assert len(re.findall(rf"^rank \d on {HOST}: cpu .* cores \d", report, re.MULTILINE)) == 3
    assert re.search(r"allreduce: correct on 3 ranks, [\d.]+ Gbit/s", report)
    assert "to mend: 4096 threads were asked for" in report
    assert "to mend: put the mpirun of" in rig.halay("doctor", env={"PATH": "/nowhere"}).out
