"""A remedy goes to all ranks or to none: ranks that run different code can hang each other.

The parts of a transaction are the ranks on this machine, or the machines of a job. Each machine
runs a transaction of its own over its ranks.
"""

from __future__ import annotations

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from mlwatch.errors import MlwatchError
from mlwatch.recording import Recording
from mlwatch.recording.journal import Journal
from mlwatch.recording.records import Rank, RemedyEvent, RemedyState, Runtime
from mlwatch.remedies import Options, Preview, remedy_title
from mlwatch.repair.measuring import Applying
from mlwatch.repair.together import on_each
from mlwatch.views.remedy_text import remedy_for

CANCEL_CHECK_S = 0.05


class Part(Protocol):
    """A rank or a machine in a transaction.

    A method that raises MlwatchError has lost contact with it.
    """

    @property
    def name(self) -> str: ...

    @property
    def has_the_fault(self) -> bool:
        """Whether this part has the fault, rather than taking the remedy for the others."""

    def running_ranks(self) -> list[Recording]: ...

    def preview(self, remedy: str, options: Options) -> Preview: ...

    def apply(self, remedy: str, options: Options, applying: Applying) -> RemedyEvent: ...

    def undo(self, remedy: str) -> RemedyEvent: ...

    def record(self, event: RemedyEvent) -> None:
        """Adds an outcome of the whole transaction to the recording of each of its ranks."""


class PartWords(NamedTuple):
    preposition: str
    plural: str
    how_to_reach_all: str


RANKS = PartWords(
    "in",
    "ranks",
    "If the others are on other machines, run `mlwatch apply PID REMEDY --this-machine` on each.",
)
MACHINES = PartWords("on", "machines", "Name every machine.")


@dataclasses.dataclass
class Transaction:
    parts: Sequence[Part]
    words: PartWords
    journal: Journal
    remedy: str
    options: Options
    may_leave_out_machines: bool = False

    def why_incomplete(self) -> str | None:
        """Return the reason to refuse if the job has ranks that these parts do not reach."""
        ranks = [rank for part in self.parts for rank in part.running_ranks()]
        launched = [record for rank in ranks if (record := rank.latest(Rank))]
        runtimes = [found for rank in ranks if (found := rank.latest(Runtime))]
        count, here = len(ranks), max((each.local_world_size or 0 for each in launched), default=0)
        if count < here:
            return f"Only {count} of the {here} ranks on this machine are running."
        sizes = [*(each.world_size for each in runtimes), *(each.world_size for each in launched)]
        world = max(filter(None, sizes), default=0)
        if count < world and not self.may_leave_out_machines:
            return (
                f"mlwatch reaches only {count} of the job's {world} ranks, and a remedy must be "
                f"applied to all ranks or to none. {self.words.how_to_reach_all}"
            )
        return None

    def preview(self) -> Preview:
        if refusal := self.why_incomplete():
            return self._refused_preview(refusal)
        previews = on_each(self.parts, self._preview_of)
        if len(previews) == 1:
            return previews[self.parts[0]]
        for part, preview in previews.items():
            if preview.refusal:
                return replace(preview, refusal=f"{self._at(part)}: {preview.refusal}")
        chosen = previews[max(self.parts, key=lambda part: part.has_the_fault)]
        return replace(chosen, target=", ".join(filter(None, (chosen.target, self._everywhere))))

    def _preview_of(self, part: Part) -> Preview:
        try:
            return part.preview(self.remedy, self.options)
        except MlwatchError as error:
            return self._refused_preview(error.message)

    def _refused_preview(self, refusal: str) -> Preview:
        words = remedy_for(self.journal.recording.main, self.remedy, self.options)
        return Preview(remedy=words, refusal=refusal)

    def apply(self, applying: Applying) -> RemedyEvent:
        if refusal := self.why_incomplete():
            return self._record("refused", refusal)
        if len(self.parts) == 1:  # it can refuse for itself, with nothing to take back
            return self.parts[0].apply(self.remedy, self.options, applying)
        applying.progress(f"Asking all {len(self.parts)} {self.words.plural}")
        if refusal := self.preview().refusal:
            return self._record("refused", f"{refusal} No rank was changed.")
        events = self._apply_to_all(applying)
        for part, event in events.items():
            if event.state != "applied":
                detail = f"{self._at(part)}: {event.detail} {self._roll_back(events)}"
                return replace(self._record(event.state, detail), before=event.before)
        part, event = max(events.items(), key=lambda pair: _need(*pair))
        lead = f"{self._everywhere.capitalize()}. The figures are from {part.name}."
        return replace(event, detail=f"{lead} {event.detail}")

    def _apply_to_all(self, applying: Applying) -> dict[Part, RemedyEvent]:
        """Apply the remedy to all parts at once, and return the outcomes in the order they came.

        The first failure stops the others.
        """
        events: dict[Part, RemedyEvent] = {}
        all_measured = threading.Barrier(len(self.parts))

        def wait_for_others() -> None:
            with contextlib.suppress(threading.BrokenBarrierError):
                all_measured.wait()

        def apply_to(part: Part) -> None:
            # Ranks step together, so the first one's progress stands for all.
            own = applying if part is self.parts[0] else applying.quietly()
            own = dataclasses.replace(own, cancel=stop, wait_for_others=wait_for_others)
            has_failed = True
            try:
                events[part] = self._attempt(lambda: part.apply(self.remedy, self.options, own))
                has_failed = events[part].state != "applied"
            finally:
                if has_failed:
                    stop.set()
                    all_measured.abort()

        with _following(applying.cancel) as stop:
            on_each(self.parts, apply_to)
        return events

    def _roll_back(self, events: dict[Part, RemedyEvent]) -> str:
        if all(event.state == "refused" for event in events.values()):
            return "No rank was changed."
        if self.options.once:
            return f"Other {self.words.plural} may have run it once, which cannot be undone."
        undone = self.undo()
        return (
            "The remedy is not active anywhere now." if undone.state == "undone" else undone.detail
        )

    def undo(self) -> RemedyEvent:
        """Undo the remedy in every part, even if that fails in one."""
        events = on_each(self.parts, lambda part: self._attempt(lambda: part.undo(self.remedy)))
        stuck = [part for part, event in events.items() if event.state != "undone"]
        event = events[(stuck or self.parts)[0]]
        if len(events) == 1:
            return event
        lead = f"{self._everywhere.capitalize()}."
        if stuck:
            where = f"{self.words.preposition} {', '.join(part.name for part in stuck)}"
            lead = f"{remedy_title(self.remedy)} may still be active {where}."
        return replace(event, detail=f"{lead} {event.detail}")

    @property
    def _everywhere(self) -> str:
        return f"{self.words.preposition} all {len(self.parts)} {self.words.plural}"

    def _at(self, part: Part) -> str:
        return f"{self.words.preposition.capitalize()} {part.name}"

    def _attempt(self, work: Callable[[], RemedyEvent]) -> RemedyEvent:
        try:
            return work()
        except MlwatchError as error:
            return self._event("failed", f"{error.message} {error.hint}")

    def _event(self, state: RemedyState, detail: str) -> RemedyEvent:
        return RemedyEvent(t=self.journal.now(), remedy=self.remedy, state=state, detail=detail)

    def _record(self, state: RemedyState, detail: str) -> RemedyEvent:
        event = self._event(state, detail)
        for part in self.parts:
            part.record(event)
        return event


def _need(part: Part, event: RemedyEvent) -> tuple[bool, float]:
    """Return a sort key for how much a part needed the remedy, to choose whose figures to show."""
    return part.has_the_fault, (event.before and event.before.growth_per_step) or 0


@contextlib.contextmanager
def _following(cancel: threading.Event) -> Iterator[threading.Event]:
    """Yield an event that is set when `cancel` is, and can be set without setting `cancel`."""
    own = threading.Event()

    def pass_on() -> None:
        while not own.is_set():
            if cancel.wait(CANCEL_CHECK_S):
                own.set()

    threading.Thread(target=pass_on, daemon=True).start()
    try:
        yield own
    finally:
        own.set()
