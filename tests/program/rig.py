"""Runs the built program, alone or under the real mpirun."""

import csv
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("HALAY_BUILD_DIR", "build")
EXAMPLES = ROOT / "docs" / "examples"
HALAY = BUILD / "bin" / "halay"
MPIRUN = ["mpirun", "--oversubscribe", "--bind-to", "none"]
ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    # Without these settings, Open MPI spends most of its start-up probing for other networks.
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMP_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "PYTHONPATH": BUILD / "python",
    "GLOO_SOCKET_IFNAME": "lo",
}
LIMIT_SECONDS = 600
CORES = len(os.sched_getaffinity(0))


@dataclass
class Outcome:
    status: int
    out: str
    log: str

    @property
    def errors(self):
        return [
            line.split("error: ", 1)[1] for line in self.log.splitlines() if "] error: " in line
        ]

    def json(self):
        return json.loads(self.out)


def stand_ins(*folders, gpus="0,1,2,3"):
    """Returns an environment that runs the GPU modules on stand-ins, from `folders` in order."""
    root = BUILD / "tests" / "stand_ins"
    if not root.exists():
        pytest.skip("the build found no CUDA, cuDNN and NCCL")
    path = ":".join(str(root / folder) for folder in folders or ["cuda", "nccl"])
    return {"HALAY_MODULE_PATH": path, "CUDA_VISIBLE_DEVICES": gpus}


def tensors_script(*case):
    """Returns the command of a rank that runs Python's collectives on the stand-ins."""
    folder = ROOT / "tests/program"
    python = ["env", f"PYTHONPATH={ENVIRONMENT['PYTHONPATH']}:{folder}", sys.executable]
    library = BUILD / "tests/stand_ins/libstand_ins.so"
    return [*python, folder / "scripts/stand_in_tensors.py", library, *case]


def require_debians_libraries(user):
    conda = os.environ.get("CONDA_PREFIX")
    if conda and conda in (BUILD / "CMakeCache.txt").read_text():
        pytest.skip(f"{user} needs a build on Debian's libraries, not conda's")


def flags(**values):
    """Turns arguments such as `no_eval=True, lr=0.1` into flags. None and False give no flag."""
    words = []
    for name, value in values.items():
        if value is not None and value is not False:
            words += ["--" + name.replace("_", "-")] + ([] if value is True else [str(value)])
    return words


def environment(changes=None):
    merged = os.environ | ENVIRONMENT | (changes or {})
    return {name: str(value) for name, value in merged.items() if value is not None}


def path_with_halay():
    """A PATH on which `halay` and `python` are those under test."""
    return f"{HALAY.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"


def start(command, env=None, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    words = [str(word) for word in command]
    return subprocess.Popen(
        words, env=environment(env), stdin=subprocess.DEVNULL, text=True, **options
    )


def finish(process, limit=LIMIT_SECONDS):
    try:
        out, log = process.communicate(timeout=limit)
    except subprocess.TimeoutExpired:
        process.terminate()  # Unlike a kill, this lets mpirun end its ranks.
        raise
    return Outcome(process.returncode, out, log)


def launcher(ranks):
    return [*MPIRUN, "-np", ranks] if ranks else []


def on_hosts(*slots):
    """Returns an mpirun command for several hosts. `slots` gives each host's number of ranks."""
    hosts = ",".join(f"host{number}:{count}" for number, count in enumerate(slots, 1))
    return [*beside_hosts(len(slots)), "mpirun", "-H", hosts, "-np", sum(slots)]


def in_own_mounts(script):
    """Returns a command that runs `script` in its own mount namespace. Append $0 and arguments."""
    beside_hosts(1)
    return ["unshare", "--mount", "sh", "-c", script]


def beside_hosts(count):
    probe = subprocess.run([ROOT / "scripts/hosts", "1", "true"], capture_output=True, text=True)
    if probe.returncode != 0:
        pytest.skip(f"cannot make network namespaces: {probe.stderr.strip()}")
    return [ROOT / "scripts/hosts", count]


def run(command, ranks=None, env=None, status=0, limit=LIMIT_SECONDS, **options):
    outcome = finish(start([*launcher(ranks), *command], env, **options), limit)
    assert outcome.status == status, outcome.out + outcome.log
    return outcome


def suite(python, *words):
    """Returns a command that runs pytest on a rank. It stops at a failure, and keeps no cache."""
    return [python, "-m", "pytest", "-x", "-p", "no:cacheprovider", *words]


def halay(*words, ranks=None, env=None, status=0, **values):
    return run([HALAY, *words, *flags(**values)], ranks, env, status)


def train(*words, model="mnist-cnn", **values):
    return halay("train", *words, model=model, **values)


def refusal(*commands, env=None):
    """Runs one command line on each rank. All must exit with 2; returns the only message."""
    with tempfile.TemporaryDirectory() as folder:
        record = ["sh", "-c", '"$@"; echo $? > "$0/$OMPI_COMM_WORLD_RANK"', folder, HALAY]
        words = [word for command in commands for word in [":", "-np", 1, *record, *command]]
        outcome = run([*MPIRUN, *words[1:]], env=env)
        statuses = [path.read_text().strip() for path in Path(folder).iterdir()]
    assert statuses == ["2"] * len(commands), outcome.log
    assert outcome.out == ""
    assert len(outcome.errors) == 1, outcome.log
    return outcome.errors[0]


def records(path, event=None):
    found = map(json.loads, path.read_text().splitlines())
    return [record for record in found if event is None or record["event"] == event]


def metrics(run_folder, event="step"):
    """Leaves out the clock time, in which equal runs differ."""
    found = records(run_folder / "metrics.jsonl", event)
    return [{key: value for key, value in each.items() if key != "time"} for each in found]


def statuses(*folders):
    lines = halay("status", *folders, json=True).out.splitlines()
    return {Path(status["path"]): status for status in map(json.loads, lines)}


def state_of(folder):
    return statuses(folder)[folder]["state"]


def settings(run_folder):
    return json.loads((run_folder / "run.json").read_text())["settings"]


def losses(run_folder):
    return [record["loss"] for record in metrics(run_folder)]


def predictions(weights, data, out, **values):
    halay("predict", weights=weights, data=data, out=out, **values)
    with out.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
