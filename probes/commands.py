"""The fixed set of things that a monitor may ask for. Nothing that it sends is ever run."""

from __future__ import annotations

import os
from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING, Any

from . import wire
from .core import sources
from .core.component import describe
from .core.peers import Peer

if TYPE_CHECKING:
    from .probe import Probe

MAX_FOCUS_S = 10.0
MAX_HURRY_S = 0.3


class Request:
    def __init__(self, peer: Peer, message: wire.Message) -> None:
        self.peer, self.message = peer, message
        self.id = message["id"] if type(message.get("id")) is int else None

    def text(self, name: str) -> str:
        value = self.message.get(name)
        return value if isinstance(value, str) else ""

    def reply(self, **fields: Any) -> None:
        self.peer.send(wire.encode({"type": "reply", "id": self.id, **fields}))


def _hello(probe: Probe, request: Request) -> None:
    in_force = probe.remedies.in_force()
    request.reply(version=wire.VERSION, pid=os.getpid(), now=monotonic(), in_force=in_force)


def _watch(probe: Probe, request: Request) -> None:
    if request.peer not in probe.listeners:
        # What is waiting happened before this monitor came.
        probe.hurry_until = monotonic() + MAX_HURRY_S
        probe.send(monotonic())
        request.peer.passive = request.message.get("passive") is True
        probe.listeners.append(request.peer)
        for message in list(probe.outbox.standing.values()):
            request.peer.send(wire.encode({**message, "t": monotonic()}))
    request.reply()


def _census(probe: Probe, request: Request) -> None:
    probe.censuses.request(request, libraries=request.message.get("libraries") is True)


def _focus(probe: Probe, request: Request) -> None:
    probe.focus_until = monotonic() + min(float(request.message["seconds"]), MAX_FOCUS_S)
    request.reply()


def _trace(probe: Probe, request: Request) -> None:
    from . import traces

    probe.spawn(traces.run(probe, request))


def _files(probe: Probe, request: Request) -> None:
    request.reply(files=sources.user_files())


def _source(probe: Probe, request: Request) -> None:
    request.reply(**sources.read(request.text("file")))


_HANDLERS: dict[str, Callable[[Probe, Request], None]] = {
    "hello": _hello,
    "watch": _watch,
    "census": _census,
    "focus": _focus,
    "trace": _trace,
    "files": _files,
    "source": _source,
    "preview": lambda probe, request: probe.remedies.preview(request),
    "apply": lambda probe, request: probe.remedies.apply(request),
    "cancel": lambda probe, request: probe.remedies.cancel(request),
    "undo": lambda probe, request: probe.remedies.undo(request),
}


def handle(probe: Probe, peer: Peer, message: wire.Message) -> None:
    request = Request(peer, message)
    handler = _HANDLERS.get(message["type"])
    if handler is None:
        request.reply(error="the probe in this job does not know that command")
        return
    try:
        handler(probe, request)
    except Exception as error:
        request.reply(error=describe(error))
