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
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyspark import BarrierTaskContext, Broadcast

from halay._launch import environment_for_new_job
from halay.spark._mpirun import ChildProcess, daemon_commands, start_mpirun
from halay.spark._rank import GPUS_VARIABLE, RankReport
from halay.spark._shared_values import SharedValues
from halay.spark._state_copy import Ticket, Uploader

#: Rank 0 keeps its checkpoints in this part of its task's folder.
STATE_FOLDER = "state"
# These variables are not passed to a rank: MPI's, which mpirun sets; Spark's secrets; and those
# whose names a shell cannot export.
_NOT_FORWARDED = re.compile("OMPI_|PMIX_|PRTE_|PYTHON_WORKER_FACTORY_|.*[^A-Za-z0-9_]|[0-9]")
# A task that is killed sends no line. Its rank may then still save, until it is killed in turn.
_REMOVER = 'read -r _ || { rm -rf -- "$0"; sleep 8; }; rm -rf -- "$0"'


@dataclass(frozen=True)
class TaskConfig:
    """The settings that the driver sends to every task. `call` is the pickled function call."""

    call: bytes
    #: Writes the task's rows into its folder, and returns the call's first arguments.
    store_rows: Callable[[Path, Iterable[Any]], list[Any]]
    broadcasts: dict[int, Broadcast[Any]]
    environment: dict[str, str]
    mpi_arguments: list[str]
    ticket: Ticket | None


@contextlib.contextmanager
def _private_folder() -> Iterator[Path]:
    """Yields a temporary folder that is removed even if Spark kills the task."""
    scratch = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or None
    folder = Path(tempfile.mkdtemp(prefix="halay-", dir=scratch)).absolute()
    command = ["sh", "-c", _REMOVER, str(folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as remover:
        try:
            yield folder
        finally:
            remover.communicate(b"\n")


def _prepare(
    folder: Path, config: TaskConfig, rows: Iterable[Any], context: BarrierTaskContext
) -> Path:
    """Writes a script that starts the rank with this task's environment and working folder."""
    call = config.call, config.store_rows(folder, rows)
    shared_values = SharedValues.of_task(config.broadcasts, folder)
    (folder / "call").write_bytes(pickle.dumps((*call, shared_values)))
    gpus = context.resources().get("gpu")
    variables = {
        name: value
        for name, value in environment_for_new_job().items()
        if not _NOT_FORWARDED.match(name)
    }
    variables.setdefault("HALAY_STATE_DIR", str(folder / STATE_FOLDER))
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
            launcher = ChildProcess(command, folder, environment_for_new_job() | config.environment)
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
        script = _prepare(folder, config, rows, context)
        (folder / STATE_FOLDER).mkdir()
        ticket = config.ticket if context.partitionId() == 0 else None
        uploader = Uploader(folder / STATE_FOLDER, ticket) if ticket else None
        with contextlib.closing(uploader) if uploader else contextlib.nullcontext():
            log = _launch(context, folder, script, config)
        report = RankReport(context.partitionId(), socket.gethostname())
        with contextlib.suppress(FileNotFoundError):
            report = pickle.loads((folder / "report").read_bytes())
        report.launcher_log = log
        report.copy_failure = uploader.failure if uploader else ""
    yield report
