"""The shipped batch scripts, on a real SLURM."""

import functools
import os
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

import rig
from jobs import ENDLESS, Job, assert_same_run, eventually, steps_in, train_line
from searches import leaderboard, repeated_steps

pytestmark = [pytest.mark.cluster, pytest.mark.slow, pytest.mark.xdist_group("slurm")]

SCRIPTS = rig.ROOT / "scripts/slurm"
LONG = {"steps": 1200}


@pytest.fixture(scope="module")
def slurm():
    """Starts a SLURM cluster, and gives a function that runs a command as its user."""
    rig.beside_hosts(1)
    if not shutil.which("slurmctld"):
        pytest.skip("SLURM is missing; scripts/setup --cluster installs it")
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        line = [*rig.beside_hosts(2), "bash", Path(__file__).with_name("slurm_cluster.sh"), folder]
        with Job(line, folder) as cluster:
            cluster.wait_for((folder / "ready").exists)
            env = {"SLURM_CONF": folder / "slurm.conf", "HALAY_TEST_JOB": folder}
            env |= {"PATH": rig.path_with_halay(), "OMPI_MCA_btl": "self,vader,tcp"}
            inside = ["nsenter", "--net", "--mount", f"--wd={folder}", "-t", cluster.process.pid]
            yield lambda *words, status=0: rig.run([*inside, *words], env=env, status=status)


def submit(slurm, folder, *words):
    line = ["sbatch", "--parsable", f"--chdir={folder}", f"--output={folder}/slurm-%a.log", *words]
    return slurm(*line).out.strip()


def ending_of(slurm, job):
    eventually(lambda: not slurm("squeue", "--noheader", "--jobs", job).out, seconds=300)
    return slurm("scontrol", "show", "job", job).out


def log_in(folder, task="*"):
    return "".join(path.read_text() for path in folder.glob(f"slurm-{task}.log"))


def batch_script(folder, command):
    (folder / "job.sbatch").write_text(f"#!/bin/bash\n#SBATCH --open-mode=append\n{command}\n")
    return folder / "job.sbatch"


@pytest.fixture(scope="module")
def long_run(unbroken_run, tmp_path_factory):
    """On a fast machine, the usual run ends before a signal has passed through SLURM."""
    data, out = unbroken_run[0], tmp_path_factory.mktemp("long") / "run"
    rig.run(train_line(data, out, **LONG), ranks=3)
    return data, out


@pytest.mark.parametrize("launcher", ["srun", "mpirun"])
def test_a_signalled_job_requeues_itself_and_ends_with_the_same_bits(
    launcher, slurm, long_run, out, tmp_path
):
    data, unbroken = long_run
    script = SCRIPTS / "cpu.sbatch"
    if launcher == "mpirun":
        (tmp_path / "edited.sbatch").write_text(script.read_text().replace("run --srun", "run"))
        script = tmp_path / "edited.sbatch"
    size = ["--nodes=1", "--ntasks=3", "--cpus-per-task=1"]
    job = submit(slurm, tmp_path, *size, script, *train_line(data, out, **LONG)[2:])
    eventually(lambda: steps_in(out) > 5)
    slurm("scancel", "--batch", "--signal=USR1", job)

    state = ending_of(slurm, job)
    assert "JobState=COMPLETED" in state, log_in(tmp_path)
    assert "Restarts=1" in state
    assert "resuming after step" in log_in(tmp_path)
    assert_same_run(out, unbroken)


def search_script(folder, space, *words):
    (folder / "space.toml").write_text(space)
    line = ["halay", "search", "--space", folder / "space.toml", *words]
    return batch_script(folder, f"exec halay run --srun --requeue -- {shlex.join(map(str, line))}")


def test_a_search_whose_trials_outlast_the_time_limit_ends_with_the_same_winner(
    slurm, out, tmp_path
):
    """SLURM's shortest limit is a minute. Each trial takes 65 s, but sleeps, to spare the cores."""
    trial = [
        "--",
        "sh",
        Path(__file__).with_name("scripts") / "counting_trial.sh",
        "{out}",
        "{x}",
        65,
    ]
    space = "x = { min = 0.0, max = 1.0 }"
    flags = ["--method", "tpe", "--trials", 3]
    script = search_script(tmp_path, space, *flags, "--out", out, *trial, 1, tmp_path / "notes")
    size = ["--nodes=2", "--ntasks=3", "--time=1", "--signal=B:USR1@20", "--requeue"]
    state = ending_of(slurm, submit(slurm, tmp_path, *size, script))
    assert "JobState=COMPLETED" in state, log_in(tmp_path)
    assert "Restarts=0" not in state
    notes = (tmp_path / "notes").read_text().splitlines()
    assert len(notes) == len(set(notes)) == 3 * 65
    flags += ["--space", tmp_path / "space.toml", "--out", tmp_path / "unbroken"]
    rig.halay("search", *flags, *trial, 0, "/dev/null", ranks=3)
    assert leaderboard(out) == leaderboard(tmp_path / "unbroken")


def test_a_models_trials_count_as_progress_in_each_turn(slurm, tiny_data, out, tmp_path):
    """Three turns without a save would end the job, and here no trial ever ends."""
    script = search_script(
        tmp_path, "lr = [1e-3, 1e-4]", *train_line(tiny_data, out, **ENDLESS)[2:]
    )
    job = submit(slurm, tmp_path, "--nodes=2", "--ntasks=2", "--requeue", script)

    def are_in_turn(turn):
        histories = [path.read_text() for path in out.glob("trials/*/history.jsonl")]
        return [history.count('"launch"') for history in histories] == [turn, turn]

    for turn, name in enumerate(["USR1", "USR1", "USR1", "TERM"], 1):
        eventually(functools.partial(are_in_turn, turn))
        slurm("scancel", "--batch", f"--signal={name}", job)
    assert "Restarts=3" in ending_of(slurm, job), log_in(tmp_path)
    assert (repeated_steps(out), rig.state_of(out)) == (0, "stopped")


@pytest.mark.parametrize("launcher", [["--srun"], []], ids=["srun", "mpirun"])
def test_a_commands_group_may_span_nodes(launcher, slurm, out, tmp_path):
    (tmp_path / "space.toml").write_text("x = [1, 2]")
    script = "import os, halay.numpy as h; h.init(); "
    script += (
        "print('halay-score 1', len(set(h.allgather_object(os.uname().nodename))), flush=True)"
    )
    search = rig.flags(space=tmp_path / "space.toml", out=out, ranks_per_trial=2)
    line = [
        "halay",
        "run",
        *launcher,
        "--",
        "halay",
        "search",
        *search,
        "--",
        "python",
        "-c",
        script,
    ]
    slurm("salloc", "--nodes=2", "--ntasks=6", "--ntasks-per-node=3", *line)
    assert [row["score"] for row in leaderboard(out)] == ["1", "2"]


def test_an_installed_array_without_an_environment_requeues_only_the_signalled_task(
    slurm, tiny_data, tmp_path
):
    rig.run(["cmake", "--install", rig.BUILD, "--prefix", tmp_path / "site"])
    installed = (tmp_path / "site/share/halay/slurm/cpu.sbatch").read_text()
    own = 'export OMP_PROC_BIND=true\nset -- "$@" --out run$SLURM_ARRAY_TASK_ID\nexec '
    (tmp_path / "array.sbatch").write_text(installed.replace("\nexec ", f"\n{own}"))
    flags = rig.flags(model="resnet20", data=tiny_data, global_batch=6, steps=400, no_eval=True)
    size = ["--array=0-1", "--export=NONE", "--nodes=2", "--ntasks=4", "--cpus-per-task=1"]
    size += ["--ntasks-per-node=2"]
    job = submit(slurm, tmp_path, *size, tmp_path / "array.sbatch", *flags)
    # The last task of a job array has the same job id as the array itself.
    eventually(lambda: min(steps_in(tmp_path / f"run{task}") for task in (0, 1)) > 2)
    slurm("scancel", "--batch", "--signal=USR1", f"{job}_1")

    ending_of(slurm, job)
    for task in 0, 1:
        state, log = slurm("scontrol", "show", "job", f"{job}_{task}").out, log_in(tmp_path, task)
        assert "JobState=COMPLETED" in state, log
        assert f"Restarts={task}" in state
        assert ("resuming after step" in log) == (task == 1)
        for host in "host1", "host2":
            found = re.search(f"on {host}: .*shared memory and TCP, cores (.*) [|] (.*)", log)
            assert found[1] != found[2] or rig.CORES == 1
    assert_same_run(tmp_path / "run1", tmp_path / "run0")
    assert not list(tmp_path.glob(".halay-*"))


@pytest.mark.parametrize("cpus", [1, 2])
def test_a_task_that_slurm_does_not_confine_keeps_to_its_cpus(cpus, slurm):
    doctor = ["env", "-u", "OMP_NUM_THREADS", "halay", "doctor", "--json"]
    [alone] = slurm(*doctor).json()["ranks"]
    [task] = slurm("srun", "--mpi=pmix", "-n", 1, "-c", cpus, *doctor).json()["ranks"]
    assert task["threads"] == min(cpus, alone["threads"])


def test_a_job_with_few_exported_variables_trains(slurm, tiny_data, out, tmp_path):
    size = ["--export=PATH,A=x", "--ntasks=2", "--cpus-per-task=1"]
    flags = train_line(tiny_data, out, steps=3)[2:]
    job = submit(slurm, tmp_path, *size, SCRIPTS / "cpu.sbatch", *flags)
    assert "JobState=COMPLETED" in ending_of(slurm, job)
    assert steps_in(out) == 3


@pytest.mark.parametrize("work", ["sleep 100", "halay train --model never.toml --data . --out run"])
def test_a_job_that_saves_nothing_is_not_requeued_for_ever(work, slurm, tmp_path):
    os.mkfifo(tmp_path / "never.toml")
    command = f"sh -c 'sleep 1; scancel --batch --signal=USR1 $SLURM_JOB_ID; exec {work}'"
    script = batch_script(tmp_path, f"exec halay run --srun --requeue -- {command}")
    state = ending_of(slurm, submit(slurm, tmp_path, "--requeue", script))
    assert "JobState=FAILED" in state
    assert "Restarts=2" in state
    assert "has saved nothing in 3 turns" in log_in(tmp_path)


def test_an_elastic_script_keeps_its_commits_over_a_requeue(slurm, tmp_path):
    training = f"{sys.executable} {rig.ROOT}/tests/program/scripts/elastic_training.py . stop:7"
    script = batch_script(tmp_path, f"exec halay run --srun --requeue -- {training}")
    state = ending_of(slurm, submit(slurm, tmp_path, "--requeue", "--ntasks=2", script))
    assert "JobState=COMPLETED" in state, log_in(tmp_path)
    assert "going on from commit 4" in log_in(tmp_path)
    assert not list(tmp_path.glob(".halay-*"))


BAD_INPUT_ON_ONE_RANK = {
    "shell": ["sh", "-c", "[ $SLURM_PROCID = 1 ] && exit 2; sleep 100"],
    "python": [
        "python",
        "-c",
        "import halay.numpy as h; h.init(); h.barrier() if h.rank() != 1 else exit(2)",
    ],
}


@pytest.mark.parametrize("kind", BAD_INPUT_ON_ONE_RANK)
def test_bad_input_that_one_task_finds_is_not_retried(kind, slurm):
    line = ["halay", "run", "--srun", "--max-restarts", 2, "--", *BAD_INPUT_ON_ONE_RANK[kind]]
    assert "restart 1" not in slurm("salloc", "-N", 2, "-n", 3, *line, status=2).log


def test_commands_in_an_interactive_step_run_alone(slurm):
    commands = "halay --version; halay doctor; halay doctor; echo status $?"
    typed = f"srun --pty --mpi=pmix -n 2 bash -c '[ -t 0 ] || exit 0; {commands}'"
    shown = slurm("script", "--quiet", "--command", typed, "/dev/null").out
    assert shown.count("correct on 1 rank") == 2
    assert "status 0" in shown


def test_the_wrong_plug_in_is_refused_with_the_fix_but_one_task_works(slurm):
    assert "srun --mpi=pmix" in slurm("srun", "-n", 2, "halay", "doctor", status=2).errors[0]
    assert "correct on 1 rank" in slurm("salloc", "-n", 3, "srun", "-n", 1, "halay", "doctor").out


@pytest.mark.parametrize("name", ["one-node", "several-nodes"])
def test_the_gpu_scripts_differ_from_the_tested_one_only_in_what_they_ask_for(name):
    def rest(text):
        return text[text.index("#SBATCH --time") :].replace("--device cuda", "--device cpu")

    assert rest((SCRIPTS / f"{name}.sbatch").read_text()) == rest(
        (SCRIPTS / "cpu.sbatch").read_text()
    )


@pytest.mark.parametrize("launcher", [["--srun"], []], ids=["srun", "mpirun"])
def test_ranks_get_torchruns_variables(launcher, slurm):
    show = "echo $RANK/$WORLD_SIZE/$LOCAL_RANK/$LOCAL_WORLD_SIZE/$NODE_RANK/$MASTER_ADDR"
    allocation = ["salloc", "--quiet", "--nodes=2", "--ntasks=3"]
    found = slurm(*allocation, "halay", "run", *launcher, "--", "sh", "-c", show).out
    assert sorted(found.split()) == ["0/3/0/2/0/host1", "1/3/1/2/0/host1", "2/3/0/1/1/host1"]


@pytest.mark.front_ends
@pytest.mark.parametrize("library", ["lightning", "trainer"])
def test_a_librarys_trainer_under_srun(library, slurm, frameworks_python, tmp_path):
    script = [rig.ROOT / "tests/program/scripts/library_trainers.py", library, "halay", tmp_path, 2]
    srun = ["srun", "--mpi=pmix", "--nodes=2", "--ntasks-per-node=2"]
    assert slurm(*srun, frameworks_python, *script).out.count("matched on halay") == 4


@pytest.mark.front_ends
def test_torch_distributed_under_srun(slurm, frameworks_python):
    suites = sorted((rig.ROOT / "tests/front_ends").glob("test_dist_*.py"))
    line = rig.suite(frameworks_python, *suites)
    srun = ["srun", "--mpi=pmix", "--nodes=1", "--ntasks=3", "--export=ALL,GLOO_SOCKET_IFNAME=lo"]
    assert len(re.findall(r"\d+ passed", slurm(*srun, *line).out)) == 3
