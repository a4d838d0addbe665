"""Send requests to the server, and match its answers to them."""

from __future__ import annotations

import itertools
import queue
import threading
from collections.abc import Callable

from msgspec.structs import replace

from mlwatch.session.remote.errors import Interrupted
from mlwatch.session.remote.messages import Answer, Call, Cancel, Said
from mlwatch.session.remote.ssh import POLL_S, Tunnel


class Calls:
    """Sends requests to the server, and waits for their answers.

    No request is ever sent twice: a remedy must not come minutes after it was asked for.
    """

    def __init__(self, host: str) -> None:
        self.tunnel: Tunnel | None = None  # while the connection is up
        self._host = host
        self._numbers = itertools.count()
        self._waiting: dict[int, queue.SimpleQueue[Said | Answer]] = {}

    def deliver(self, reply: Said | Answer) -> None:
        if waiting := self._waiting.get(reply.number):
            waiting.put(reply)

    def make(
        self,
        call: Call,
        cancel: threading.Event | None = None,
        progress: Callable[[str], None] | None = None,
    ) -> Answer:
        if (tunnel := self.tunnel) is None:
            raise Interrupted(self._host, was_sent=False)
        number = next(self._numbers)
        replies = self._waiting[number] = queue.SimpleQueue()
        try:
            tunnel.send(replace(call, number=number))
            while self.tunnel is tunnel or not replies.empty():
                if cancel and cancel.is_set():
                    tunnel.send(Cancel(number=number))
                    cancel = None
                try:
                    reply = replies.get(timeout=POLL_S)
                except queue.Empty:
                    continue
                if isinstance(reply, Answer):
                    return reply
                if progress:
                    progress(reply.text)
        finally:
            del self._waiting[number]
        raise Interrupted(self._host, was_sent=True)
