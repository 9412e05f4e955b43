"""The shipped batch scripts, on a real SLURM."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

import rig
from jobs import Job, assert_same_run, eventually, steps_in, train_line

pytestmark = [pytest.mark.cluster, pytest.mark.slow]

SCRIPTS = rig.ROOT / "scripts/slurm"


@pytest.fixture(scope="module")
def slurm():
    """Runs a command as a user of the cluster."""
    rig.beside_hosts(1)
    if not shutil.which("slurmctld"):
        pytest.skip("SLURM is missing; scripts/setup --cluster installs it")
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        line = ["unshare", "--net", "bash", Path(__file__).with_name("slurm_cluster.sh"), folder]
        with Job(line, folder) as cluster:
            cluster.wait_for((folder / "ready").exists)
            env = {"SLURM_CONF": folder / "slurm.conf", "OMPI_MCA_oob_tcp_if_include": "lo"}
            env |= {"PATH": f"{rig.HALAY.parent}:{os.environ['PATH']}", "HALAY_TEST_JOB": folder}
            inside = ["nsenter", "-n", "-t", cluster.process.pid]
            yield lambda *words, status=0: rig.run([*inside, *words], env=env, status=status)


@pytest.mark.parametrize("launcher", ["srun", "mpirun"])
def test_a_signalled_job_requeues_itself_and_ends_with_the_same_bits(
    launcher, slurm, unbroken_run, out, tmp_path
):
    data, unbroken = unbroken_run
    script = SCRIPTS / "cpu.sbatch"
    if launcher == "mpirun":
        (tmp_path / "edited.sbatch").write_text(script.read_text().replace("run --srun", "run"))
        script = tmp_path / "edited.sbatch"
    log = tmp_path / "slurm.log"
    size = ["--ntasks=3", "--cpus-per-task=1", f"--output={log}"]
    job = slurm("sbatch", "--parsable", *size, script, *train_line(data, out)[2:]).out.strip()
    eventually(lambda: steps_in(out) > 5)
    slurm("scancel", "--batch", "--signal=USR1", job)

    eventually(lambda: not slurm("squeue", "--noheader").out)
    state = slurm("scontrol", "show", "job", job).out
    assert "JobState=COMPLETED" in state, log.read_text()
    assert "Restarts=1" in state
    assert "resuming after step" in log.read_text()
    assert_same_run(out, unbroken)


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
