"""A remedy goes to all ranks or to none: ranks that run different code can hang each other."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from mlwatch.recording.naming import process_name
from mlwatch.recording.records import Holder, Rank, RemedyEvent, RemedyState, Runtime
from mlwatch.remedies import Options, Preview, remedy_title
from mlwatch.repair.measuring import Pacing
from mlwatch.repair.process import ProcessRepairs
from mlwatch.repair.together import on_each
from mlwatch.views.remedy_text import remedy_for

T = TypeVar("T")


class Transaction:
    """One remedy, in one process or more. `this_machine` leaves out the ranks on others."""

    def __init__(
        self,
        ranks: Sequence[ProcessRepairs],
        name: str,
        options: Options,
        this_machine: bool = False,
    ) -> None:
        self._ranks, self._name, self._options = ranks, name, options
        self._this_machine, self._is_alone = this_machine, len(ranks) == 1
        self._standby: dict[ProcessRepairs, list[Holder]] = {}

    def _on_each(self, work: Callable[[ProcessRepairs], T]) -> dict[ProcessRepairs, T]:
        if self._is_alone:
            return {self._ranks[0]: work(self._ranks[0])}
        return on_each(self._ranks, work)

    def why_incomplete(self, cancel: threading.Event | None = None) -> str | None:
        """Whether the job has ranks that are not among these."""
        for rank in self._ranks:
            rank.await_runtime(cancel or threading.Event())
        told = [record for rank in self._ranks if (record := rank.recording.latest(Rank))]
        runtimes = [found for rank in self._ranks if (found := rank.recording.latest(Runtime))]
        count, here = len(self._ranks), max((r.local_world_size or 0 for r in told), default=0)
        if count < here:
            return f"Only {count} of the {here} ranks on this machine are running."
        sizes = [*(each.world_size for each in runtimes), *(each.world_size for each in told)]
        world = max(filter(None, sizes), default=0)
        if count < world and not self._this_machine:
            return (
                f"Only {count} of the job's {world} ranks are within reach, and a remedy goes "
                "to all or to none. If the others are on other machines, run "
                "`mlwatch apply PID REMEDY --this-machine` on each."
            )
        return None

    def preview(self) -> Preview:
        name, options = self._name, self._options
        if refusal := self.why_incomplete():
            words = remedy_for(self._ranks[0].recording, name, options)
            return Preview(remedy=words, refusal=refusal)
        if self._is_alone:
            return self._ranks[0].preview(name, options)
        self._choose_standby()
        previews = self._on_each(lambda rank: rank.preview(name, options, self._standby.get(rank)))
        for rank, preview in previews.items():
            if preview.refusal:
                return replace(preview, refusal=f"In {_name(rank)}: {preview.refusal}")
        chosen = next(preview for rank, preview in previews.items() if rank not in self._standby)
        everywhere = f"in all {len(previews)} ranks"
        return replace(chosen, target=", ".join(filter(None, (chosen.target, everywhere))))

    def _choose_standby(self) -> None:
        """Ranks in which nothing piles up watch the holders that fill in the others."""
        found = self._on_each(lambda rank: rank.own_holders(self._name, self._options))
        holders = list({holder.key: holder for own in found.values() for holder in own}.values())
        self._standby = {rank: holders for rank, own in found.items() if holders and not own}

    def apply(self, pacing: Pacing) -> RemedyEvent:
        if refusal := self.why_incomplete(pacing.cancel) or self._ask_first(pacing):
            return self._record("refused", refusal)
        events = self._apply_and_measure(pacing)
        if self._is_alone:
            return events[self._ranks[0]]
        for rank, event in events.items():
            if event.state != "applied":
                outcome = self._roll_back(any(e.state == "applied" for e in events.values()))
                said = self._record(event.state, f"In {_name(rank)}: {event.detail} {outcome}")
                return replace(said, before=event.before)
        rank, event = max(events.items(), key=lambda pair: self._need(*pair))
        detail = f"In all {len(events)} ranks. The figures are of {_name(rank)}. {event.detail}"
        return replace(event, detail=detail)

    def _ask_first(self, pacing: Pacing) -> str | None:
        """A process that is alone can refuse for itself, with nothing to take back."""
        if self._is_alone:
            return None
        pacing.progress(f"Asking all {len(self._ranks)} ranks")
        refusal = self.preview().refusal
        return refusal and f"{refusal} No rank was changed."

    def _apply_and_measure(self, pacing: Pacing) -> dict[ProcessRepairs, RemedyEvent]:
        name, options = self._name, self._options
        # Ranks step together, so the first one's progress stands for all.
        paces = dict.fromkeys(self._ranks, pacing.quietly()) | {self._ranks[0]: pacing}
        before = self._on_each(lambda rank: rank.measure_before(name, options, paces[rank]))
        pacing.progress(
            f"Waiting for a safe point in {'the job' if self._is_alone else 'each rank'}"
        )

        def put_in_force(rank: ProcessRepairs) -> RemedyEvent:
            event = rank.put_in_force(name, options, pacing.cancel, self._standby.get(rank))
            return replace(event, before=before[rank])

        events = self._on_each(put_in_force)
        if pacing.measure_s and all(event.state == "applied" for event in events.values()):
            return self._on_each(
                lambda rank: rank.measure_after(events[rank], options, paces[rank])
            )
        return events

    def _need(self, rank: ProcessRepairs, event: RemedyEvent) -> tuple[bool, float]:
        return rank not in self._standby, (event.before and event.before.growth_per_step) or 0

    def _roll_back(self, any_applied: bool) -> str:
        if not any_applied:
            return "No rank was changed."
        if self._options.once:
            return "Other ranks had already run it once, which cannot be taken back."
        if (undone := self.undo()).state == "undone":
            return "It was undone in all ranks."
        return f"Undoing it failed too. {undone.detail}"

    def undo(self) -> RemedyEvent:
        """Tries every rank, even if one fails: that is the nearest to none."""
        events = self._on_each(lambda rank: rank.undo(self._name))
        stuck = [rank for rank, event in events.items() if event.state != "undone"]
        event = events[(stuck or self._ranks)[0]]
        if self._is_alone:
            return event
        lead = f"In all {len(events)} ranks."
        if stuck:
            where = ", ".join(map(_name, stuck))
            lead = f"{remedy_title(self._name)} may still be in force in {where}."
        return replace(event, detail=f"{lead} {event.detail}")

    def _record(self, state: RemedyState, detail: str) -> RemedyEvent:
        now = self._ranks[0].journal.now()
        event = RemedyEvent(t=now, remedy=self._name, state=state, detail=detail)
        for rank in self._ranks:
            rank.journal.add(event)
        return event


def _name(rank: ProcessRepairs) -> str:
    return process_name(rank.recording)
