"""Connections between a job and the process that started it, which need the job's random key."""

import contextlib
import secrets
import socket
import threading
from collections.abc import Callable
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any, TypeAlias

Link: TypeAlias = "Connection[Any, Any]"
LINK_ERRORS = (AuthenticationError, EOFError, OSError)
_CONNECT_SECONDS = 60


class Server:
    """Listens on a free port, and calls `serve` on a new thread for each peer that has the key."""

    def __init__(self, address: str, serve: Callable[[Link], None]) -> None:
        self.key = secrets.token_hex()
        self._serve = serve
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._listener = socket.create_server((address, 0), family=family, backlog=4096)
        self.port: int = self._listener.getsockname()[1]
        self._is_closing = False
        self._peers: dict[threading.Thread, socket.socket] = {}
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._is_closing = True
        self._listener.shutdown(socket.SHUT_RDWR)  # This ends the `accept`.
        self._thread.join(timeout=5)
        self._listener.close()
        for thread, peer in list(self._peers.items()):
            with contextlib.suppress(OSError):
                peer.shutdown(socket.SHUT_RDWR)
            thread.join(timeout=5)

    def _accept(self) -> None:
        while not self._is_closing:
            with contextlib.suppress(OSError):
                peer = self._listener.accept()[0]
                thread = threading.Thread(target=self._admit, args=[peer], daemon=True)
                self._peers[thread] = peer
                thread.start()

    def _admit(self, peer: socket.socket) -> None:
        with contextlib.suppress(*LINK_ERRORS), peer, _link_on(peer.dup()) as link:
            # On the accepting thread, a silent connection would hold back the ranks.
            deliver_challenge(link, self.key.encode())
            answer_challenge(link, self.key.encode())
            self._serve(link)
        del self._peers[threading.current_thread()]


def connect(host: str, port: int, key: str) -> Link:
    link = _link_on(socket.create_connection((host, port), _CONNECT_SECONDS))
    answer_challenge(link, key.encode())
    deliver_challenge(link, key.encode())
    return link


def _link_on(connected: socket.socket) -> Link:
    connected.setblocking(True)
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # A wait for a host that has vanished ends after five minutes, as one in a collective does.
    connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in (
        (socket.TCP_KEEPIDLE, 60),
        (socket.TCP_KEEPINTVL, 30),
        (socket.TCP_KEEPCNT, 8),
    ):
        connected.setsockopt(socket.IPPROTO_TCP, option, value)
    return Connection(connected.detach())
