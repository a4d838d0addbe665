"""The remedies in force, and the life of a request for one."""

from __future__ import annotations

import importlib
from time import monotonic
from typing import TYPE_CHECKING

from ..bootstrap import PACKAGE
from ..core.component import describe
from ..core.frames import site_json
from .base import Refusal, Remedy

if TYPE_CHECKING:
    from ..commands import Request
    from ..probe import Probe, Task

REGISTRY = {
    "clear-session": "frameworks.keras.remedies.clear_session.ClearSession",
    "chunk": "chunk.Chunk",
    "reuse-ops": "frameworks.tensorflow.remedies.reuse_ops.ReuseOps",
    "release-tapes": "release_tapes.ReleaseTapes",
    "compile-step": "frameworks.tensorflow.remedies.compile_step.CompileStep",
    "trim": "trim.Trim",
}
_OPTIONS = {
    "target": str,
    "budget": int,
    "once": bool,
    "force": bool,
    "holders": list,
    "checked": list,
    "standby": bool,
}


class _Cancelled(Exception):
    pass


class Remedies:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._applied: dict[str, Remedy] = {}
        self._preparing: dict[Remedy, Request] = {}
        self._cancelled: set[Request] = set()

    def in_force(self) -> dict[str, str]:
        return {name: remedy.detail for name, remedy in self._applied.items() if remedy.active}

    def need_steps(self) -> bool:
        return any(r.needs_steps and r.active for r in (*self._applied.values(), *self._preparing))

    def remove(self) -> None:
        for remedy in (*self._applied.values(), *self._preparing):
            remedy.remove()

    def _make(self, request: Request) -> Remedy:
        module, _, name = REGISTRY[request.text("remedy")].rpartition(".")
        home = PACKAGE if "." in module else __name__
        kind = getattr(importlib.import_module(f"{home}.{module}"), name)
        given = request.message.get("options") or {}
        options = {key: given[key] for key in _OPTIONS if type(given.get(key)) is _OPTIONS[key]}
        remedy: Remedy = kind(self._probe, options)
        return remedy

    def preview(self, request: Request) -> None:
        self._probe.spawn(self._run(self._make(request), request, dry=True))

    def apply(self, request: Request) -> None:
        remedy = self._make(request)
        earlier = self._applied.get(remedy.name)
        if any(other.name == remedy.name for other in self._preparing):
            self._answer(request, remedy.name, "refused", "It is already being applied.")
        elif earlier and earlier.active and earlier.options == remedy.options:
            self._answer(request, remedy.name, "applied", f"Already in force. {earlier.detail}")
        else:
            self._probe.spawn(self._run(remedy, request, dry=False))

    def cancel(self, request: Request) -> None:
        self._cancelled |= {
            pending
            for pending in self._preparing.values()
            if pending.peer is request.peer and pending.id == request.message.get("request")
        }
        request.reply()

    def undo(self, request: Request) -> None:
        name = request.text("remedy")
        remedy = self._applied.pop(name, None)
        if remedy is None or not remedy.active:
            self._answer(request, name, "undone", "It was not in force, so nothing changed.")
        else:
            remedy.remove()
            self._answer(request, name, "undone", "The job is back on its original path.")

    def _answer(self, request: Request, name: str, state: str, detail: str) -> None:
        event = {"remedy": name, "state": state, "detail": detail}
        self._probe.outbox.record("RemedyEvent", **event)
        self._probe.outbox.record("in_force", remedies=self.in_force())
        self._probe.send(monotonic())
        request.reply(**event)

    def _run(self, remedy: Remedy, request: Request, *, dry: bool) -> Task:
        self._preparing[remedy] = request
        try:
            for pause in self._stages(remedy, dry):
                if request in self._cancelled or not request.peer.connected:
                    raise _Cancelled
                yield pause
            state, detail = remedy.outcome or ("applied", remedy.detail)
        except Refusal as refusal:
            state, detail = "refused", str(refusal)
        except _Cancelled:
            awaited = remedy.waiting_for or "a safe point"
            state, detail = "failed", f"Gave up waiting for {awaited}. Nothing was changed."
        except Exception as error:
            state, detail = "failed", f"{describe(error)}. Nothing was changed."
        remedy.pending = False
        del self._preparing[remedy]
        self._cancelled.discard(request)
        if dry or state != "applied":
            remedy.remove()
        elif remedy.active:
            self._applied[remedy.name] = remedy
        if dry:
            refusal_text = None if state == "applied" else detail
            request.reply(target=remedy.target, site=site_json(remedy.site), refusal=refusal_text)
        else:
            self._answer(request, remedy.name, state, detail)

    def _stages(self, remedy: Remedy, dry: bool) -> Task:
        yield from remedy.prepare()
        if dry or remedy.outcome:
            return
        # New options replace the old, except that a single run leaves the standing remedy alone.
        if not remedy.options.get("once") and remedy.name in self._applied:
            self._applied.pop(remedy.name).remove()
        remedy.install()
        while remedy.waiting_for and not remedy.outcome and monotonic() < remedy.armed_at:
            yield 0.02
