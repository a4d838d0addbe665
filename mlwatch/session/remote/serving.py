"""`mlwatch serve`: what ssh runs on the server. It opens no port, and needs no display.

The process that attaches outlives its connection. A later one hands its own standard input and
output over to it, through a Unix socket that only their user can reach.
"""

from __future__ import annotations

import os
import signal
import socket
import stat
import tempfile
import threading
from contextlib import ExitStack, closing, suppress
from functools import partial

import psutil

from mlwatch.errors import MlwatchError
from mlwatch.session.local import LocalSession
from mlwatch.session.remote import messages
from mlwatch.session.remote.messages import Attach, Attached, GarbledError, Refusal
from mlwatch.session.remote.served_session import Peer, ServedSession, refusal_of, write_all
from mlwatch.system.processes import list_jobs

# A process's start time is reckoned from the clock, which may have been set meanwhile.
SAME_START_S = 60.0


def serve() -> None:
    peer = Peer(os.dup(0), os.dup(1))
    with open(os.devnull, "r+b") as nothing:  # a stray print must not garble the stream
        os.dup2(nothing.fileno(), 0)
        os.dup2(nothing.fileno(), 1)
    try:
        write_all(peer.outgoing, messages.GREETING)
    except OSError:  # no client could ever hear of it
        return
    with suppress(EOFError, ConnectionError, GarbledError):
        while True:
            request = messages.receive(partial(os.read, peer.incoming), messages.from_client)
            if not isinstance(request, messages.ListJobs):
                break
            write_all(peer.outgoing, messages.pack(messages.Jobs(jobs=list_jobs())))
        if isinstance(request, Attach) and (refusal := _resume_or_attach(request, peer)):
            write_all(peer.outgoing, messages.pack(refusal))


def _resume_or_attach(request: Attach, peer: Peer) -> Refusal | None:
    if earlier := request.earlier:
        if earlier.machine != socket.gethostname():
            return Refusal(
                message=f"That host name now leads to {socket.gethostname()}, not to "
                f"{earlier.machine}.",
                hint="Attach again, and name the job's own machine.",
            )
        if _hand_over(earlier.socket, peer, request.received):
            return None
        if not _still_runs(earlier):
            message = f"Process {request.pid} ended while the connection was down."
            hint = "Check its log."
            if earlier.path:
                hint = f"The recording on that machine may show how it ended: {earlier.path}"
            return Refusal(message=message, hint=hint, job_is_gone=True)
    try:
        with closing(LocalSession.attach(request.pid, options=request.options)) as session:
            _serve_session(session, request, peer)
    except MlwatchError as error:
        return refusal_of(error)
    return None


def _still_runs(earlier: Attached) -> bool:
    try:
        process, started_at = psutil.Process(earlier.header.pid), earlier.header.process_started_at
        is_same = started_at is None or abs(process.create_time() - started_at) < SAME_START_S
        return is_same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _hand_over(path: str, peer: Peer, received: int) -> bool:
    """Pass this connection to the process that serves `path`, and return whether it took it.

    This waits until that process is done with the connection, since ssh ends when this one does.
    """
    with socket.socket(socket.AF_UNIX) as served:
        try:
            # Once that process has gone, anyone may take its folder's name.
            folder = os.lstat(os.path.dirname(path))
            if folder.st_uid != os.geteuid() or not stat.S_ISDIR(folder.st_mode):
                return False
            served.connect(path)
            socket.send_fds(served, [b"%d" % received], [peer.incoming, peer.outgoing])
            if not served.recv(1):
                return False
        except (OSError, ValueError):
            return False
        with suppress(OSError):
            served.recv(1)
    return True


def _serve_session(session: LocalSession, request: Attach, peer: Peer) -> None:
    with ExitStack() as stack:
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        path = f"none for {os.getpid()}"
        with suppress(OSError):  # without it, a client that comes back attaches anew
            folder = tempfile.TemporaryDirectory(prefix="mlwatch-serve.")
            path = os.path.join(stack.enter_context(folder), "socket")
            listener.bind(path)
            listener.listen()
        recording = session.recording
        attached = Attached(
            header=recording.header,
            machine=socket.gethostname(),
            socket=path,
            path=str(recording.path or ""),
        )
        served = ServedSession(session, attached, request.grace_s)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        served.serve(peer)
        threading.Thread(target=_admit, args=[listener, served], daemon=True).start()
        try:
            served.run()
        except KeyboardInterrupt:
            served.leave()
            served.run()


def _admit(listener: socket.socket, served: ServedSession) -> None:
    with suppress(OSError):
        while True:
            relay, _ = listener.accept()
            with suppress(OSError, ValueError):
                received, (incoming, outgoing), *_ = socket.recv_fds(relay, 32, 2)
                relay.sendall(b"+")
                served.serve(Peer(incoming, outgoing, int(received), relay))
