"""A remedy goes to every machine or to none."""

from __future__ import annotations

import threading
from collections.abc import Callable

from msgspec.structs import replace

from mlwatch.errors import MlwatchError
from mlwatch.recording.journal import Journal
from mlwatch.recording.records import End, Rank, RemedyEvent, RemedyState, Runtime
from mlwatch.remedies import Options, Preview, remedy_title
from mlwatch.repair.together import on_each
from mlwatch.session.fleet.machine import Machine
from mlwatch.views.remedy_text import remedy_for

LOOK_S = 0.1


class JointRemedy:
    def __init__(self, machines: list[Machine], journal: Journal, name: str) -> None:
        self._machines, self._journal, self._name = machines, journal, name

    def _why_incomplete(self) -> str | None:
        recordings = (machine.session.recording for machine in self._machines)
        ranks = [p for each in recordings for p in each.ranks() or [each] if not p.latest(End)]
        told = (record for p in ranks for record in (p.latest(Runtime), p.latest(Rank)) if record)
        world = max((record.world_size or 0 for record in told), default=0)
        if len(ranks) >= world:
            return None
        return (
            f"Only {len(ranks)} of the job's {world} ranks are within reach, and a remedy goes to "
            "all or to none. Name every machine."
        )

    def preview(self, options: Options, *, these_only: bool) -> Preview:
        words = remedy_for(self._journal.recording.main, self._name, options)

        def ask(machine: Machine) -> Preview:
            try:
                return machine.session.preview(self._name, options, this_machine=True)
            except MlwatchError as error:
                return Preview(remedy=words, refusal=error.message)

        previews = on_each(self._machines, ask)
        if not these_only and (refusal := self._why_incomplete()):
            return Preview(remedy=words, refusal=refusal)
        for machine, preview in previews.items():
            if preview.refusal:
                return replace(preview, refusal=f"On {machine.host}: {preview.refusal}")
        first = previews[self._machines[0]]
        everywhere = f"on each of {len(previews)} machines"
        return replace(first, target=", ".join(filter(None, (first.target, everywhere))))

    def apply(
        self,
        options: Options,
        measure_s: float | None,
        cancel: threading.Event,
        progress: Callable[[str], None] | None,
        *,
        these_only: bool,
    ) -> RemedyEvent:
        if refusal := self.preview(options, these_only=these_only).refusal:
            return self._record("refused", f"{refusal} No rank was changed.")
        # One machine's failure must not wait for the others' measurements.
        stop = threading.Event()
        failures: list[tuple[Machine, RemedyEvent]] = []

        def put_in_force(machine: Machine) -> RemedyEvent:
            told = progress if machine is self._machines[0] else None
            apply = machine.session.apply
            event = self._attempt(
                lambda: apply(self._name, options, measure_s, stop, told, this_machine=True)
            )
            if event.state != "applied":
                failures.append((machine, event))
                stop.set()
            return event

        def pass_on_cancel() -> None:
            while not stop.is_set():
                if cancel.wait(LOOK_S):
                    stop.set()

        threading.Thread(target=pass_on_cancel, daemon=True).start()
        try:
            events = on_each(self._machines, put_in_force)
        finally:
            stop.set()
        if failures:
            machine, event = failures[0]
            outcome = self._roll_back(options)
            return self._record(event.state, f"On {machine.host}: {event.detail} {outcome}")
        machine, event = next(iter(events.items()))
        lead = f"On all {len(events)} machines. The figures are from {machine.host}."
        return replace(event, detail=f"{lead} {event.detail}")

    def _roll_back(self, options: Options) -> str:
        if options.once:
            return "Other machines may already have run it once, which cannot be taken back."
        undone = self.undo()
        return "It is in force on no machine." if undone.state == "undone" else undone.detail

    def undo(self) -> RemedyEvent:
        """Tries every machine, even if one fails: that is the nearest to none."""
        events = on_each(
            self._machines, lambda m: self._attempt(lambda: m.session.undo(self._name))
        )
        stuck = [machine for machine, event in events.items() if event.state != "undone"]
        if stuck:
            where, event = ", ".join(machine.host for machine in stuck), events[stuck[0]]
            lead = f"{remedy_title(self._name)} may still be in force on {where}."
            return replace(event, detail=f"{lead} {event.detail}")
        event = events[self._machines[0]]
        return replace(event, detail=f"On all {len(events)} machines. {event.detail}")

    def _attempt(self, work: Callable[[], RemedyEvent]) -> RemedyEvent:
        try:
            return work()
        except MlwatchError as error:
            return self._event("failed", f"{error.message} {error.hint}")

    def _event(self, state: RemedyState, detail: str) -> RemedyEvent:
        return RemedyEvent(t=self._journal.now(), remedy=self._name, state=state, detail=detail)

    def _record(self, state: RemedyState, detail: str) -> RemedyEvent:
        event = self._event(state, detail)
        for rank in self._journal.recording.ranks():
            self._journal.writer.add(replace(event, member=rank.header.pid))
        return event
