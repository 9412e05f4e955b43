"""Gives PyTorch and its libraries what torchrun would: the ranks' variables, and a store."""

import datetime
import functools
import importlib
import os
import socket
import sys
import urllib.parse
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

from halay._job import current_job
from halay._job_api import init, local_rank, local_size, rank, size
from halay._objects import broadcast_object


def export_local_rank() -> None:
    """Without LOCAL_RANK, Lightning would start more processes from each of mpirun's."""
    names = "RANK", "LOCAL_RANK", "LOCAL_SIZE"
    own, local, per_host = (os.environ.get(f"OMPI_COMM_WORLD_{name}") for name in names)
    if own and local and per_host and os.environ.get("OMPI_COMM_WORLD_SIZE") != "1":
        os.environ.setdefault("LOCAL_RANK", local)
        os.environ.setdefault("NODE_RANK", str(int(own) // int(per_host)))


def export_rank_variables() -> None:
    hosts = current_job().hosts
    values = {"RANK": rank(), "WORLD_SIZE": size(), "LOCAL_WORLD_SIZE": local_size()}
    values |= {
        "LOCAL_RANK": local_rank(),
        "NODE_RANK": [*dict.fromkeys(hosts)].index(hosts[rank()]),
    }
    os.environ.update({name: str(value) for name, value in values.items()})
    # Without a GPU, each rank of Hugging Face's Trainer would otherwise train alone.
    api: Any = torch
    if not api.accelerator.is_available():
        os.environ.setdefault("ACCELERATE_USE_CPU", "true")


def wrap_rendezvous(backend: str) -> None:
    """Makes the default `env://` join halay's job for this back end, and for no other."""
    handlers = importlib.import_module("torch.distributed.rendezvous")._rendezvous_handlers
    from_variables = handlers["env"]

    def rendezvous(url: str, **options: Any) -> Iterator[tuple[Any, int, int]]:
        # A handler is not told the back end, but `init_process_group` is its caller.
        if backend not in str(sys._getframe(1).f_locals.get("backend")):
            yield from from_variables(url, **options)
            return
        init()
        given = dict(urllib.parse.parse_qsl(urllib.parse.urlparse(url).query))
        store = _LazyStore(options.get("timeout", dist.default_pg_timeout))
        _stores.append(store)
        yield store, int(given.get("rank", rank())), int(given.get("world_size", size()))

    handlers["env"] = rendezvous


class _LazyStore(dist.Store):
    """A TCPStore on rank 0, through which a group on another back end can meet. Collective.

    halay does not use it. So a rank connects only on first use, and a job runs even if its hosts
    cannot reach each other by name.
    """

    def __init__(self, timeout: datetime.timedelta) -> None:
        super().__init__()
        self._timeout = timeout
        hosts = current_job().hosts
        is_local = len(set(hosts)) == 1
        self._host = "127.0.0.1" if is_local else hosts[0]
        self._server: Any = None
        self._port = 0
        if rank() == 0:
            listener = socket.create_server((self._host if is_local else "", 0))
            self._port = listener.getsockname()[1]
            # In PyTorch 2.6, only the server without libuv takes a socket.
            given = {"master_listen_fd": listener.detach(), "use_libuv": False}
            self._server = self._open("127.0.0.1", True, **given)
        self._port = broadcast_object(self._port, 0, "store.port")
        # Some libraries refuse to start without these two, although they do not connect.
        os.environ.setdefault("MASTER_ADDR", self._host)
        os.environ.setdefault("MASTER_PORT", str(self._port))

    def _open(self, host: str, is_server: bool, **options: Any) -> Any:
        api: Any = dist
        return api.TCPStore(
            host, self._port, None, is_server, self._timeout, wait_for_workers=False, **options
        )

    @functools.cached_property
    def _client(self) -> Any:
        return self._server or self._open(self._host, False)

    def set(self, key: str, value: Any) -> None:
        self._client.set(key, value)

    def get(self, key: str) -> Any:
        return self._client.get(key)

    def add(self, key: str, value: int) -> Any:
        return self._client.add(key, value)

    def compare_set(self, key: str, expected: Any, value: Any) -> Any:
        return self._client.compare_set(key, expected, value)

    def check(self, keys: list[str]) -> Any:
        return self._client.check(keys)

    def wait(self, keys: list[str], *timeout: Any) -> None:
        self._client.wait(keys, *timeout)

    def delete_key(self, key: str) -> Any:
        return self._client.delete_key(key)

    def num_keys(self) -> Any:
        return self._client.num_keys()


#: PyTorch keeps only the C++ part of a store that is written in Python.
_stores: list[_LazyStore] = []
