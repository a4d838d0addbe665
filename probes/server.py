"""The probe's socket. Nothing here ever blocks on a monitor."""

from __future__ import annotations

import contextlib
import os
import select
import socket

from . import address, wire

MAX_PEERS = 16
MAX_BACKLOG = 4 * 2**20
# Without this, a monitor's death would kill a job that has restored the default for SIGPIPE.
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)


class Peer:
    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.connection = connection
        self.decoder = wire.Decoder(wire.MAX_COMMAND)
        self.backlog = bytearray()
        self.dropped = 0
        self.connected = True
        self.passive = False  # listens, but needs no observers

    def send(self, frame: bytes) -> None:
        if len(self.backlog) + len(frame) > MAX_BACKLOG:
            self.dropped += 1
            return
        if self.dropped:
            self.backlog += wire.encode({"type": "dropped", "count": self.dropped})
            self.dropped = 0
        self.backlog += frame

    def flush(self) -> None:
        try:
            del self.backlog[: self.connection.send(self.backlog, _NO_SIGPIPE)]
        except BlockingIOError:
            pass
        except OSError:
            self.connected = False

    def receive(self) -> list[wire.Message]:
        try:
            data = self.connection.recv(2**14)
            if data:
                return self.decoder.feed(data)
        except BlockingIOError:
            return []
        except (OSError, wire.ProtocolError):
            pass
        self.connected = False
        return []


class Server:
    def __init__(self) -> None:
        self.peers: list[Peer] = []
        self._path = ""
        self._listener = self._listen()
        self._waker, self._wakeups = socket.socketpair()
        self._waker.setblocking(False)
        self._wakeups.setblocking(False)

    def _listen(self) -> socket.socket:
        path = os.path.join(address.private_folder(), address.socket_name(os.getpid()))
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        listener = socket.socket(socket.AF_UNIX)
        try:
            listener.bind(path)
            listener.listen(MAX_PEERS)
        except OSError:
            listener.close()
            raise
        listener.setblocking(False)
        self._path = path
        return listener

    def restore_address(self) -> None:
        """Listen anew if the socket was removed, as cleaners of /tmp do."""
        if not os.path.exists(self._path):
            with contextlib.suppress(OSError):
                stale, self._listener = self._listener, self._listen()
                stale.close()

    def wake(self) -> None:
        with contextlib.suppress(OSError):
            self._waker.send(b"!", _NO_SIGPIPE)

    def wait(self, seconds: float) -> list[tuple[Peer, wire.Message]]:
        """Send what is queued, and return the commands that arrive within `seconds`."""
        # Not select(), which fails on descriptors above 1023.
        poller = select.poll()
        poller.register(self._listener, select.POLLIN)
        poller.register(self._wakeups, select.POLLIN)
        for peer in self.peers:
            if peer.backlog:
                peer.flush()
            poller.register(peer.connection, select.POLLIN | (select.POLLOUT * bool(peer.backlog)))
        ready = dict(poller.poll(max(seconds, 0) * 1000))
        if any(events & select.POLLNVAL for events in ready.values()):
            raise OSError("the job closed the probe's descriptors")
        commands = [
            (peer, message)
            for peer in self.peers
            if peer.connection.fileno() in ready
            for message in peer.receive()
        ]
        if self._wakeups.fileno() in ready:
            self._wakeups.recv(4096)
        for peer in [peer for peer in self.peers if not peer.connected]:
            self.peers.remove(peer)
            peer.connection.close()
        if self._listener.fileno() in ready:
            self._accept()
        return commands

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except OSError:
            # Out of descriptors, perhaps. The listener stays readable, so do not spin on it.
            select.poll().poll(50)
            return
        with contextlib.suppress(OSError):
            if address.peer_of(connection)[1] in (0, os.geteuid()) and len(self.peers) < MAX_PEERS:
                self.peers.append(Peer(connection))
                return
        connection.close()

    def _sockets(self) -> list[socket.socket]:
        return [self._listener, self._waker, self._wakeups, *(p.connection for p in self.peers)]

    def close(self) -> None:
        for each in self._sockets():
            with contextlib.suppress(OSError):
                each.close()
        self.peers = []

    def abandon(self) -> None:
        """Forget descriptors that the job closed: their numbers may be its own by now."""
        for each in self._sockets():
            each.detach()
        self.peers = []

    def remove_address(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._path)
