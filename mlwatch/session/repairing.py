"""Preview, apply and undo remedies, and measure their effect."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import msgspec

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
from mlwatch.remedies import REMEDIES, Options, Preview
from mlwatch.sampling.journal import Journal
from mlwatch.session import effect, graph_holders
from mlwatch.session.sources import Sources

SHORTEST_BEFORE_S, USUAL_BEFORE_S = 1.0, 15.0
SAFE_POINT_S = 60.0
PREVIEW_S = 25.0
SETTLE_S = 1.0
FOCUS_S = 8.0
ENOUGH_STEPS = 5
# These need no target, so they can be in force before the first step.
_ARMED = ("chunk", "clear-session", "trim")
Progress = Callable[[str], None]


class Baseline(NamedTuple):
    measured: Measurement
    steps: int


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
            return Preview(remedy=REMEDIES[name], refusal=stopped.detail)
        site = msgspec.convert(reply.get("site"), Site | None) or self._suggested_at(name)
        source = None
        with contextlib.suppress(_Stopped, LinkClosed, ProbeError, TimeoutError):
            source = self._sources.line(self._link(), site) if site else None
        return Preview(
            remedy=REMEDIES[name],
            target=reply.get("target"),
            site=site,
            source=source,
            refusal=reply.get("refusal"),
        )

    def _suggested_at(self, name: str) -> Site | None:
        """A remedy that is armed in advance knows no line. The finding that calls for it does."""
        findings = (each for each in diagnose(self._recording).findings if each.remedy == name)
        return next((Site(file=f.file, line=f.line) for f in findings if f.file and f.line), None)

    def _focus(self) -> None:
        """Sample closely for a while, so that a brief peak is not missed on either side."""
        with contextlib.suppress(_Stopped):
            self._link().send("focus", seconds=FOCUS_S)

    def apply(
        self,
        name: str,
        options: Options,
        measure_s: float | None,
        cancel: threading.Event,
        progress: Progress,
    ) -> RemedyEvent:
        if self._journal.now() < (measure_s or SHORTEST_BEFORE_S):
            progress("Measuring the job as it is")
        baseline = self.baseline(measure_s, cancel)
        progress("Waiting for a safe point in the job")
        event = self.put_in_force(name, options, baseline, cancel)
        if event.state != "applied" or not measure_s:
            return event
        progress(f"In force. Measuring the effect for {measure_s:g} s")
        return self.measure(event, baseline, measure_s, cancel)

    def await_runtime(self, cancel: threading.Event) -> None:
        """It tells how many ranks the job has, and comes a moment after the probe connects."""
        deadline = time.monotonic() + SHORTEST_BEFORE_S
        while self._current_link() and not self._recording.latest(Runtime):
            if time.monotonic() > deadline or not self._wait(0.02, cancel):
                break

    def baseline(self, measure_s: float | None, cancel: threading.Event) -> Baseline:
        now = self._journal.now
        if now() < (measure_s or SHORTEST_BEFORE_S):
            if measure_s:
                self._focus()
            self._wait((measure_s or SHORTEST_BEFORE_S) - now(), cancel)
        start = max(now() - max(measure_s or 0, USUAL_BEFORE_S), 0.0)
        steps = self._recording.series(names.STEP).count(start)
        return Baseline(effect.measure(self._recording, start, now()), steps)

    def put_in_force(
        self,
        name: str,
        options: Options,
        baseline: Baseline,
        cancel: threading.Event,
        standby: list[Holder] | None = None,
    ) -> RemedyEvent:
        event = self._outcome(
            name, lambda: self._request("apply", name, options, SAFE_POINT_S, cancel, standby)
        )
        return msgspec.structs.replace(event, before=baseline.measured)

    def measure(
        self, event: RemedyEvent, baseline: Baseline, measure_s: float, cancel: threading.Event
    ) -> RemedyEvent:
        now, name, (before, steps_before) = self._journal.now, event.remedy, baseline
        start = now() + SETTLE_S
        self._focus()
        finished = self._wait(SETTLE_S + measure_s, cancel)
        later = [
            e for e in self._recording.records(RemedyEvent, start - SETTLE_S) if e.remedy == name
        ]
        if later and later[-1].state == "failed":
            return msgspec.structs.replace(later[-1], before=before)
        if not finished:
            return event
        after = effect.measure(self._recording, start, now())
        steps = min(steps_before, self._recording.series(names.STEP).count(start))
        with contextlib.suppress(_Stopped, LinkClosed, ProbeError, TimeoutError):
            self._link().ask("census")
        said = effect.verdict(self._recording, before, after, steps)
        event = msgspec.structs.replace(event, t=now(), after=after, effect=said)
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
