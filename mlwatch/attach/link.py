"""The monitor's end of the socket."""

from __future__ import annotations

import contextlib
import glob
import itertools
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import psutil

from mlwatch.attach import procfs
from mlwatch.probes import address, wire


class LinkClosed(Exception):
    pass


class ProbeError(Exception):
    """The probe could not carry out a command."""


def _candidates(process: psutil.Process) -> list[str]:
    # In a container, the job knows itself by another number and sees another /tmp.
    inner_pid = int(procfs.status(process.pid).get("NSpid", str(process.pid)).split()[-1])
    name = address.socket_name(inner_pid)
    roots = (f"/proc/{process.pid}/root", "")
    patterns = (f"{root}{base}/mlwatch-*/{name}" for root in roots for base in address.BASES)
    return [path for pattern in patterns for path in glob.glob(pattern)]


def dial(process: psutil.Process) -> socket.socket | None:
    """Connect to a probe that is listening in this very process, if there is one."""
    for path in _candidates(process):
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(2)
        with contextlib.suppress(OSError):
            connection.connect(path)
            # Anyone can make a socket of that name; only the kernel can say who listens on it.
            if address.peer_of(connection)[0] == process.pid:
                connection.settimeout(None)
                return connection
        connection.close()
    return None


class Link:
    """Replies resolve their request's future; all else goes to `on_message`, on a thread."""

    def __init__(self, connection: socket.socket) -> None:
        self.on_message: Callable[[wire.Message], None] = lambda message: None
        self.closed = threading.Event()
        self.heard_at = time.monotonic()
        self.clock_offset = 0.0
        self.in_force: dict[str, str] = {}
        self._connection = connection
        self._ids = itertools.count(1)
        self._pending: dict[int, Future[wire.Message]] = {}
        self._lock = threading.Lock()
        threading.Thread(target=self._read, name="mlwatch-link", daemon=True).start()

    def send(self, command: str, **fields: Any) -> tuple[int, Future[wire.Message]]:
        future: Future[wire.Message] = Future()
        with self._lock:
            number = next(self._ids)
            frame = wire.encode({"type": command, "id": number, **fields})
            try:
                # A frozen job reads nothing, and must not freeze the monitor in turn.
                if self._connection.send(frame, socket.MSG_DONTWAIT) != len(frame):
                    raise BlockingIOError
                self._pending[number] = future
            except OSError:
                future.set_exception(LinkClosed())
                self.close()
        return number, future

    def ask(self, command: str, timeout_s: float = 10.0, **fields: Any) -> wire.Message:
        """Raises LinkClosed, ProbeError or TimeoutError."""
        return self.send(command, **fields)[1].result(timeout_s)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)

    def _read(self) -> None:
        decoder = wire.Decoder(wire.MAX_REPORT)
        try:
            with contextlib.suppress(OSError, wire.ProtocolError):
                while data := self._connection.recv(2**16):
                    self.heard_at = time.monotonic()
                    for message in decoder.feed(data):
                        self._dispatch(message)
        finally:
            with self._lock:
                self._connection.close()
                pending, self._pending = self._pending, {}
            for future in pending.values():
                future.set_exception(LinkClosed())
            self.closed.set()

    def _dispatch(self, message: wire.Message) -> None:
        if message["type"] != "reply":
            self.on_message(message)
            return
        number = message.get("id")
        with self._lock:
            future = self._pending.pop(number, None) if isinstance(number, int) else None
        if future and "error" in message:
            future.set_exception(ProbeError(message["error"]))
        elif future:
            future.set_result(message)
