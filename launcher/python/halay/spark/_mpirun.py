"""Starts an MPI job without ssh.

mpirun is given an agent in place of ssh. The agent only writes each host's daemon command to a
file. Spark sends the commands to the tasks, and one task on each host runs that host's command.
"""

import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from halay._launch import environment_for_new_job

_AGENT = 'host=$1; shift; printf %s "$*" >"partial.$host" && mv "partial.$host" "daemon.$host"\n'
# This script runs a command and kills it when standard input closes, which happens when Spark kills
# the task.
_WATCHDOG = """exec 3<&0
"$@" </dev/null 3<&- &
command=$!
{ read -r _ <&3; kill $command; sleep 5; kill -9 $command; } >/dev/null 2>&1 &
guard=$!
wait $command
status=$?
kill $guard 2>/dev/null
exit $status"""
_START_LIMIT_SECONDS = 60
_KEPT_LINES = 40

#: Each key lists a setting's variable names in Open MPI 4 and 5.
_SETTINGS = {
    ("OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent"): "sh agent",
    ("OMPI_MCA_plm_rsh_no_tree_spawn", "PRTE_MCA_plm_ssh_no_tree_spawn"): "1",
    ("OMPI_MCA_orte_leave_session_attached", "PRTE_MCA_prte_leave_session_attached"): "1",
    ("OMPI_MCA_orte_keep_fqdn_hostnames", "PRTE_MCA_prte_keep_fqdn_hostnames"): "1",
    # Spark chooses the hosts, even within a SLURM allocation.
    ("OMPI_MCA_ras", "PRTE_MCA_ras"): "^slurm",
    ("OMPI_MCA_plm",): "rsh",
    ("PRTE_MCA_plm",): "ssh",
    ("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"): "1",
}


class ChildProcess:
    """A child process that ends when this process does. Its output goes to the executor's log."""

    def __init__(self, command: Sequence[str], folder: Path, environment: dict[str, str]) -> None:
        self.process = subprocess.Popen(
            ["sh", "-c", _WATCHDOG, "halay", *command],
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            errors="replace",
        )
        self._tail: deque[str] = deque(maxlen=_KEPT_LINES)
        self._relay = threading.Thread(target=self._relay_output, daemon=True)
        self._relay.start()

    def _relay_output(self) -> None:
        for line in self.process.stdout or ():
            self._tail.append(line)
            print(line, end="", file=sys.stderr, flush=True)

    def wait(self) -> str:
        """Waits for the child. Returns its last output if it failed, or else an empty string."""
        status = self.process.wait()
        self._relay.join(timeout=2)  # A process that a rank started may keep the pipe open.
        return "".join(self._tail) or f"exit status {status}" if status else ""

    def close(self) -> None:
        if self.process.stdin:
            self.process.stdin.close()
        self.process.wait()


def start_mpirun(
    folder: Path,
    places: Sequence[tuple[str, str]],
    arguments: Sequence[str],
    environment: dict[str, str],
) -> ChildProcess:
    """Starts mpirun on rank 0's host. `places` holds each rank's host and start script."""
    (folder / "agent").write_text(_AGENT)
    hosts = [host for host, _ in places]
    command = ["mpirun", "--oversubscribe", "--bind-to", "none", *arguments]
    for rank, (host, script) in enumerate(places):
        command += [":"] if rank else []
        command += ["-n", "1", "-H", f"{host}:{hosts.count(host)}", "--wdir", "/", "sh", script]
    settings = {name: value for names, value in _SETTINGS.items() for name in names}
    return ChildProcess(command, folder, environment_for_new_job() | environment | settings)


def daemon_commands(mpirun: ChildProcess, folder: Path, hosts: Sequence[str]) -> dict[str, str]:
    """Returns the daemon command of each host.

    If mpirun exits or times out before it has written them all, it is ended and the result is
    empty.
    """
    paths = {host: folder / f"daemon.{host}" for host in hosts}
    deadline = time.monotonic() + _START_LIMIT_SECONDS
    while not all(path.exists() for path in paths.values()):
        if mpirun.process.poll() is not None or time.monotonic() > deadline:
            mpirun.close()
            return {}
        time.sleep(0.02)
    return {host: path.read_text() for host, path in paths.items()}
