"""`halay.run`, which calls a function on every rank of a new job.

Each rank fetches the function from the caller and returns its result, over a connection that needs
the job's random key.
"""

import contextlib
import functools
import hashlib
import importlib
import inspect
import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle

from halay._connections import Link, Server, connect

T = TypeVar("T")

_CALLER_VARIABLE = "HALAY_CALLER"
_RANK_CODE = "from halay._launch import _run_rank; _run_rank()"
_OWN_JOB_VARIABLES = re.compile(
    r"PMIX_(?!MCA)|OMPI_(?!MCA|ALLOW)|OMPI_MCA_(orte|ess|pmix|initial)|HALAY_(JOB|RANK)_|MASTER_"
    r"|HOROVOD_(LOCAL_)?(RANK|SIZE)$|(LOCAL_|NODE_)?(RANK|WORLD_SIZE)$"
)


def run(
    func: Callable[..., T],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    num_proc: int = 1,
    min_num_proc: int | None = None,
    max_num_proc: int | None = None,
    slots: int | None = None,
    reset_limit: int | None = None,
    cooldown_range: Sequence[int] | None = None,
    hosts: str | None = None,
    hostfile: str | None = None,
    host_discovery_script: str | None = None,
    start_timeout: float | None = None,
    ssh_port: int | None = None,
    ssh_identity_file: str | None = None,
    disable_cache: bool | None = None,
    output_filename: str | None = None,
    verbose: int | None = None,
    use_gloo: bool | None = None,
    use_mpi: bool | None = None,
    mpi_args: str | None = None,
    network_interface: str | None = None,
    network_interfaces: str | Sequence[str] | None = None,
    executable: str | None = None,
    np: int | None = None,
    min_np: int | None = None,
    max_np: int | None = None,
) -> list[T]:
    """Calls `func(*args, **kwargs)` on each rank, and returns the results in rank order.

    The other parameters are those of `horovod.run`, and become flags of `halay run`. Within a job
    that already has `num_proc` ranks, those ranks make the call.
    """
    ranks = np or num_proc
    if _ranks_of_own_job() > 1:
        return _run_in_own_job(lambda: func(*args, **kwargs or {}), ranks)
    interfaces = network_interfaces or network_interface or ()
    values = {
        "np": ranks,
        "min-np": min_np or min_num_proc,
        "max-np": max_np or max_num_proc,
        "slots-per-host": slots,
        "max-restarts": reset_limit,
        "blacklist-cooldown-range": cooldown_range and " ".join(map(str, cooldown_range)),
        "hosts": hosts,
        "hostfile": hostfile,
        "host-discovery-script": host_discovery_script,
        "start-timeout": start_timeout,
        "ssh-port": ssh_port,
        "ssh-identity-file": ssh_identity_file,
        "log-dir": output_filename,
        "mpi-args": mpi_args,
        "network-interfaces": interfaces if isinstance(interfaces, str) else ",".join(interfaces),
    }
    switches = {"disable-cache": disable_cache, "verbose": verbose, "gloo": use_gloo}
    switches["as-horovod"] = "halay._as_horovod" in sys.modules
    command = [str(Path(__file__).parent / "bin" / "halay"), "run"]
    command += [f"--{name}={value}" for name, value in values.items() if value not in (None, "")]
    command += [f"--{name}" for name, is_on in switches.items() if is_on]
    command += ["--", executable or sys.executable, "-c", _RANK_CODE]
    # An elastic job finds its commits by its command, which must therefore differ between calls.
    identity = sys.orig_argv[1:], _describe(func), args, kwargs
    command.append(hashlib.sha256(cloudpickle.dumps(identity)).hexdigest()[:16])

    names = {entry.split(":")[0].strip() for entry in (hosts or "localhost").split(",")}
    is_local = names <= {"localhost", "127.0.0.1"} and not hostfile and not host_discovery_script
    call = cloudpickle.dumps((func, args, kwargs or {}))
    with contextlib.closing(_Server(call, is_local and "SLURM_JOB_ID" not in os.environ)) as server:
        status = _wait_for(command, server.variable)
    if status != 0:
        raise RuntimeError(f"the job has ended with status {status}; its errors are above")
    return server.results()


def _describe(func: Any) -> list[Any]:
    """Returns a function's name and the plain values that are bound to it."""
    if isinstance(func, functools.partial):
        return [*_describe(func.func), func.args, func.keywords]
    values = [*inspect.getclosurevars(func).nonlocals.values()] if inspect.isfunction(func) else []
    values += getattr(func, "__defaults__", None) or ()
    plain = [value for value in values if isinstance(value, int | float | str)]
    return [getattr(func, "__qualname__", type(func).__qualname__), *plain]


def _ranks_of_own_job() -> int:
    if "PMIX_RANK" not in os.environ:
        return 1
    return int(os.environ.get("OMPI_COMM_WORLD_SIZE") or os.environ.get("SLURM_NTASKS", "1"))


def _run_in_own_job(call: Callable[[], T], ranks: int) -> list[T]:
    if ranks != _ranks_of_own_job():
        raise ValueError(
            f"run() asks for {ranks} ranks, but was called within a job of {_ranks_of_own_job()}; "
            "start the script as one process"
        )
    result = call()
    hvd = importlib.import_module("halay.numpy")
    hvd.init()
    return list(hvd.allgather_object(result, "run.results"))


def environment_for_new_job() -> dict[str, str]:
    """Leaves out the variables of this process's own job, since mpirun refuses to start in one."""
    is_rank = "PMIX_RANK" in os.environ
    return {
        name: text
        for name, text in os.environ.items()
        if not (is_rank and _OWN_JOB_VARIABLES.match(name))
    }


def _wait_for(command: list[str], caller: str) -> int:
    variables = environment_for_new_job() | {_CALLER_VARIABLE: caller}
    with subprocess.Popen(command, env=variables, stdin=subprocess.DEVNULL) as job:
        try:
            return job.wait()
        finally:
            job.terminate()


class _Server(Server):
    def __init__(self, call: bytes, is_local: bool) -> None:
        self._call = call
        #: The pickled results, by the number of the launch and then by rank.
        self._results: dict[int, dict[int, bytes]] = {}
        own_address = "127.0.0.1" if is_local else "0.0.0.0"
        super().__init__(own_address, self._serve_rank)
        host = own_address if is_local else socket.gethostname()
        self.variable = f"{host} {self.port} {self.key}"

    def results(self) -> list[Any]:
        launch = self._results[max(self._results)] if self._results else {}
        if not launch or b"" in launch.values():
            raise RuntimeError("a rank has exited before the function returned")
        return [pickle.loads(launch[rank]) for rank in sorted(launch)]

    def _serve_rank(self, link: Link) -> None:
        launch, rank = link.recv()
        results = self._results.setdefault(launch, {})
        results[rank] = b""
        link.send((sys.path, sys.argv, self._call))
        results[rank] = link.recv_bytes()
        link.send(None)


def _run_rank() -> None:
    host, port, key = os.environ.pop(_CALLER_VARIABLE).split()
    address = "127.0.0.1" if host == socket.gethostname() else host
    with connect(address, int(port), key) as caller:
        caller.send((int(os.environ["HALAY_RESTART_COUNT"]), int(os.environ["RANK"])))
        folders, sys.argv, call = caller.recv()
        sys.path += [folder for folder in folders if folder not in sys.path]
        receipt = threading.Thread(target=_await_receipt, args=[caller], daemon=True)
        receipt.start()
        func, args, kwargs = pickle.loads(call)
        caller.send_bytes(cloudpickle.dumps(func(*args, **kwargs)))
        receipt.join()


def _await_receipt(caller: Link) -> None:
    """Returns when the caller has the result. If the caller dies first, this rank stops too."""
    try:
        caller.recv()
    except (EOFError, ConnectionError):
        os.kill(os.getpid(), signal.SIGTERM)
