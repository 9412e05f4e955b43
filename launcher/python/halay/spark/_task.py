"""The Spark task of the barrier stage, which starts one rank and reports its outcome."""

import contextlib
import fcntl
import json
import os
import pickle
import re
import shlex
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyspark import BarrierTaskContext

from halay.spark._mpirun import ChildProcess, daemon_commands, start_mpirun
from halay.spark._rank import GPUS_VARIABLE, Partition, RankReport

# These variables are not passed to a rank: MPI's, which mpirun sets; Spark's secrets; and those
# whose names a shell cannot export.
_NOT_FORWARDED = re.compile("OMPI_|PMIX_|PRTE_|PYTHON_WORKER_FACTORY_|.*[^A-Za-z0-9_]|[0-9]")


@dataclass(frozen=True)
class TaskConfig:
    """The settings that the driver sends to every task. `call` is the pickled function call."""

    call: bytes
    has_data: bool
    environment: dict[str, str]
    mpi_arguments: list[str]


@contextlib.contextmanager
def _private_folder() -> Iterator[Path]:
    """Yields a temporary folder that is removed even if Spark kills the task."""
    scratch = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or None
    folder = Path(tempfile.mkdtemp(prefix="halay-", dir=scratch)).absolute()
    remover = ["sh", "-c", 'read -r _; rm -rf -- "$0"', str(folder)]
    with subprocess.Popen(remover, stdin=subprocess.PIPE, start_new_session=True):
        yield folder


def _prepare(
    folder: Path, config: TaskConfig, rows: Iterable[Any], context: BarrierTaskContext
) -> Path:
    """Writes a script that starts the rank with this task's environment and working folder."""
    first_arguments = [Partition._write(folder / "rows", rows)] if config.has_data else []
    (folder / "call").write_bytes(pickle.dumps((config.call, first_arguments)))
    gpus = context.resources().get("gpu")
    variables = {
        name: value for name, value in os.environ.items() if not _NOT_FORWARDED.match(name)
    }
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    variables[GPUS_VARIABLE] = " ".join(gpus.addresses if gpus else [])
    settings = [f"{name}={value}" for name, value in (variables | config.environment).items()]
    main = "from halay.spark._rank import main; main()"
    command = [sys.executable, "-u", "-c", main, str(folder), str(context.partitionId())]
    script = folder / "start"
    script.write_text(
        f"cd {shlex.quote(str(Path.cwd()))} && export {shlex.join(settings)} && "
        f"exec {shlex.join(command)}\n",
        errors="surrogateescape",
    )
    return script


def _wait_for_task(script: str) -> None:
    """Waits until another task releases the lock on its script.

    Spark's own barrier is not used, since cancelling a task that waits there ends its executor.
    """
    with contextlib.suppress(FileNotFoundError), Path(script).open() as file:
        fcntl.lockf(file, fcntl.LOCK_SH)


def _launch(context: BarrierTaskContext, folder: Path, script: Path, config: TaskConfig) -> str:
    """Waits until this host's ranks have ended. Returns the launcher's log if it failed.

    The first task on each host runs mpirun or its daemon, and locks its own script for that time.
    """
    rank, host = context.partitionId(), socket.gethostname()
    with contextlib.ExitStack() as stack:
        fcntl.lockf(stack.enter_context(script.open("a")), fcntl.LOCK_EX)
        places = [
            tuple(json.loads(each)) for each in context.allGather(json.dumps([host, str(script)]))
        ]
        hosts = [name for name, _ in places]
        launcher, commands = None, {}
        if rank == 0:
            launcher = start_mpirun(folder, places, config.mpi_arguments, config.environment)
            stack.callback(launcher.close)
            commands = daemon_commands(launcher, folder, sorted(set(hosts) - {host}))
        if len(set(hosts)) > 1:
            commands = json.loads(context.allGather(json.dumps(commands))[0])
        if host in commands and rank == hosts.index(host):
            command = ["sh", "-c", commands[host]]
            launcher = ChildProcess(command, folder, os.environ | config.environment)
            stack.callback(launcher.close)
        if rank != hosts.index(host):
            _wait_for_task(places[hosts.index(host)][1])
        log = launcher.wait() if launcher else ""
        if launcher and rank > 0 and launcher.process.returncode in (126, 127):
            # mpirun would wait for this daemon for ever; a failed task ends the stage.
            raise RuntimeError(f"MPI's daemon cannot be started on {host}: {log}")
        return log


def run_task(config: TaskConfig, rows: Iterable[Any]) -> Iterator[RankReport]:
    """Reports a rank's failure as a result, since an exception would make Spark rerun the stage."""
    context = BarrierTaskContext.get()
    with _private_folder() as folder:
        log = _launch(context, folder, _prepare(folder, config, rows, context), config)
        report = RankReport(context.partitionId(), socket.gethostname())
        with contextlib.suppress(FileNotFoundError):
            report = pickle.loads((folder / "report").read_bytes())
        report.launcher_log = log
    yield report
