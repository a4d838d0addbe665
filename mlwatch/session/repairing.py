"""Preview, apply and undo remedies, and measure their effect."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable

import msgspec

from mlwatch.analysis.remedy_text import remedy_for, site_for
from mlwatch.attach import Link, LinkClosed, ProbeError
from mlwatch.diagnosis import diagnose
from mlwatch.probes.wire import Message
from mlwatch.recording import names
from mlwatch.recording.records import (
    Holder,
    Measurement,
    ProbeStatus,
    RemedyEvent,
    RemedyState,
    Runtime,
    Site,
)
from mlwatch.remedies import Options, Preview
from mlwatch.sampling.journal import Journal
from mlwatch.session import effect, graph_holders
from mlwatch.session.cycles import Unit
from mlwatch.session.measuring import Errand, Measuring
from mlwatch.session.sources import Sources

RUNTIME_S = 1.0
SAFE_POINT_S = 60.0
PREVIEW_S = 25.0
FOCUS_S = 8.0
ENOUGH_STEPS = 5
# These need no target, so they can be in force before the first step.
_ARMED = ("chunk", "clear-session", "trim")


def _unit_for(name: str, options: Options) -> Unit:
    """A repeated clearing acts between one model and the next."""
    return "models" if name == "clear-session" and not options.once else "steps"


class _Stopped(Exception):
    def __init__(self, state: RemedyState, detail: str) -> None:
        self.state, self.detail = state, detail


class Repairs:
    def __init__(
        self,
        journal: Journal,
        sources: Sources,
        link: Callable[[], Link | None],
        over: threading.Event,
    ) -> None:
        self._journal, self._sources, self._current_link, self._over = journal, sources, link, over
        self._recording = journal.recording
        self._next_try_at: dict[str, float] = {}
        self._measuring = Measuring(journal, over, self._focus)

    def _link(self) -> Link:
        link = self._current_link()
        if link is None or link.closed.is_set():
            status = self._recording.latest(ProbeStatus)
            why = (
                "The job is no longer watched." if self._over.is_set() else status and status.reason
            )
            raise _Stopped("failed", why or "The probe is not connected yet.")
        return link

    def _wait(self, seconds: float, cancel: threading.Event) -> bool:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if cancel.wait(0.02) or self._over.is_set():
                return False
        return True

    def _request(
        self,
        command: str,
        name: str,
        options: Options,
        limit_s: float,
        cancel: threading.Event,
        standby: list[Holder] | None = None,
    ) -> Message:
        """`standby` are holders that fill in other ranks, and not in this one."""
        link = self._link()
        fields, site = msgspec.to_builtins(options), None
        try:
            # The proof that a graph is dead needs the source, which is the monitor's to read.
            if name == "release-tapes" and command != "undo":
                holders = standby or self._gathering(options, cancel)
                choice = graph_holders.choose(link, holders, self._sources, options)
                if choice.refusal:
                    raise _Stopped("refused", choice.refusal)
                fields["holders"] = [list(holder.key) for holder in choice.holders]
                fields["checked"] = [list(holder.key) for holder in choice.checked]
                fields["standby"] = bool(standby)
                site = msgspec.to_builtins(choice.site)
            if cancel.is_set():
                raise _Stopped("failed", "Cancelled. Nothing was changed.")
            number, reply = link.send(command, remedy=name, options=fields)
            deadline = time.monotonic() + limit_s
            while not reply.done() and time.monotonic() < deadline and self._wait(0.01, cancel):
                pass
            if not reply.done():
                link.send("cancel", request=number)
            return reply.result(5) | ({"site": site} if site else {})
        except (LinkClosed, TimeoutError):
            raise _Stopped("failed", "The job stopped answering before it confirmed.") from None
        except ProbeError as error:
            raise _Stopped("failed", f"The probe failed: {error}") from None

    def _gathering(self, options: Options, cancel: threading.Event) -> list[Holder]:
        return graph_holders.gathering(
            self._link(), self._recording, options, lambda s: self._wait(s, cancel)
        )

    def holders_to_release(self, options: Options) -> list[Holder]:
        """Empty where the probe does not answer, which a preview then reports."""
        with contextlib.suppress(_Stopped, LinkClosed, ProbeError, TimeoutError):
            return self._gathering(options, threading.Event())
        return []

    def preview(self, name: str, options: Options, standby: list[Holder] | None = None) -> Preview:
        try:
            reply = self._request("preview", name, options, PREVIEW_S, threading.Event(), standby)
        except _Stopped as stopped:
            return Preview(
                remedy=remedy_for(self._recording, name, options), refusal=stopped.detail
            )
        findings = diagnose(self._recording).findings
        site = msgspec.convert(reply.get("site"), Site | None)
        # A remedy that is armed in advance knows no line.
        site = site or site_for(self._recording, name, findings)
        source = None
        with contextlib.suppress(_Stopped, LinkClosed, ProbeError, TimeoutError):
            source = self._sources.line(self._link(), site) if site else None
        return Preview(
            remedy=remedy_for(self._recording, name, options, findings, site),
            target=reply.get("target"),
            site=site,
            source=source,
            refusal=reply.get("refusal"),
        )

    def _focus(self) -> None:
        with contextlib.suppress(_Stopped):
            self._link().send("focus", seconds=FOCUS_S)

    def apply(self, name: str, options: Options, errand: Errand) -> RemedyEvent:
        before = self.baseline(name, options, errand)
        errand.progress("Waiting for a safe point in the job")
        event = self.put_in_force(name, options, before, errand.cancel)
        if event.state != "applied" or not errand.measure_s:
            return event
        return self.measure(event, options, errand)

    def await_runtime(self, cancel: threading.Event) -> None:
        """It tells how many ranks the job has, and comes a moment after the probe connects."""
        deadline = time.monotonic() + RUNTIME_S
        while self._current_link() and not self._recording.latest(Runtime):
            if time.monotonic() > deadline or not self._wait(0.02, cancel):
                break

    def baseline(self, name: str, options: Options, errand: Errand) -> Measurement:
        return self._measuring.before(_unit_for(name, options), errand)

    def put_in_force(
        self,
        name: str,
        options: Options,
        before: Measurement,
        cancel: threading.Event,
        standby: list[Holder] | None = None,
    ) -> RemedyEvent:
        event = self._outcome(
            name, lambda: self._request("apply", name, options, SAFE_POINT_S, cancel, standby)
        )
        return msgspec.structs.replace(event, before=before)

    def measure(self, event: RemedyEvent, options: Options, errand: Errand) -> RemedyEvent:
        """`event` is that of `put_in_force`."""
        assert event.before

        def ending() -> RemedyEvent | None:
            """The remedy may give up, or be undone from elsewhere."""
            own = [e for e in self._recording.records(RemedyEvent) if e.remedy == event.remedy]
            changes = [e for e in own if e.state != "refused"]
            return changes[-1] if changes and changes[-1].state != "applied" else None

        after = self._measuring.after(_unit_for(event.remedy, options), errand, ending)
        if ended := ending():
            return msgspec.structs.replace(ended, before=event.before)
        if errand.cancel.is_set():
            return event
        with contextlib.suppress(_Stopped, LinkClosed, ProbeError, TimeoutError):
            self._link().ask("census")
        said = effect.verdict(self._recording, event.before, after)
        event = msgspec.structs.replace(event, t=self._journal.now(), after=after, effect=said)
        self._journal.add(event)
        return event

    def is_ready_for(self, name: str) -> bool:
        """For a job that may still be starting. False: it has nothing to apply it to as yet."""
        if self._journal.now() < self._next_try_at.get(name, 0.0):
            return False
        runtime, steps = self._recording.latest(Runtime), self._recording.series(names.STEP)
        if not (runtime and runtime.frameworks):
            return False
        if len(steps) < ENOUGH_STEPS and (
            name not in _ARMED or self.preview(name, Options()).refusal
        ):
            self._next_try_at[name] = self._journal.now() + 0.3
            return False
        return True

    def apply_at_once(self, name: str) -> None:
        cancel = threading.Event()
        self._outcome(name, lambda: self._request("apply", name, Options(), SAFE_POINT_S, cancel))

    def undo(self, name: str) -> RemedyEvent:
        before = effect.measure(self._recording, 0.0, self._journal.now())
        options, cancel = Options(), threading.Event()
        event = self._outcome(name, lambda: self._request("undo", name, options, 10, cancel))
        return msgspec.structs.replace(event, before=before)

    def _outcome(self, name: str, request: Callable[[], Message]) -> RemedyEvent:
        """The probe records its own answers. What never reached it is recorded here."""
        try:
            reply = request()
        except _Stopped as stopped:
            event = RemedyEvent(
                t=self._journal.now(), remedy=name, state=stopped.state, detail=stopped.detail
            )
            self._journal.add(event)
            return event
        return RemedyEvent(
            t=self._journal.now(), remedy=name, state=reply["state"], detail=reply["detail"]
        )
