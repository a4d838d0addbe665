"""A remedy goes to all ranks or to none: ranks that run different code can hang each other."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from msgspec.structs import replace

from mlwatch.recording.records import Holder, Rank, RemedyEvent, RemedyState, Runtime
from mlwatch.remedies import REMEDIES, Options, Preview
from mlwatch.session.measuring import Errand
from mlwatch.session.member import Member

T = TypeVar("T")


def _on_each(members: Sequence[Member], work: Callable[[Member], T]) -> list[T]:
    """All at once, since each waits for a safe point that the others may hold up."""
    pool = ThreadPoolExecutor(len(members), "mlwatch-rank")
    try:
        return list(pool.map(work, members))
    finally:
        pool.shutdown(wait=False)  # Ctrl-C must not wait for a measurement


def why_incomplete(members: Sequence[Member], this_machine: bool) -> str | None:
    """Whether the job has ranks that are not among these."""
    parts = [member.journal.recording for member in members]
    ranks = [rank for part in parts if (rank := part.latest(Rank))]
    runtimes = [runtime for part in parts if (runtime := part.latest(Runtime))]
    here = max((rank.local_world_size or 0 for rank in ranks), default=0)
    if len(members) < here:
        return f"Only {len(members)} of the {here} ranks on this machine are running."
    sizes = [*(each.world_size for each in runtimes), *(each.world_size for each in ranks)]
    world = max(filter(None, sizes), default=0)
    if len(members) < world and not this_machine:
        return (
            f"Only {len(members)} of the job's {world} ranks are within reach, and a remedy goes "
            "to all or to none. If the others are on other machines, run "
            "`mlwatch apply PID REMEDY --this-machine` on each."
        )
    return None


def in_force_on(members: Sequence[Member]) -> dict[str, str]:
    found: dict[str, str] = {}
    for name in dict.fromkeys(name for member in members for name in member.intake.in_force):
        having = {
            m.name: text for m in members if (text := m.intake.in_force.get(name)) is not None
        }
        partly = f"Only in {', '.join(having)}. " if len(having) < len(members) else ""
        found[name] = partly + next(iter(having.values()), "")
    return found


class JointRepairs:
    def __init__(self, members: Sequence[Member], name: str, options: Options) -> None:
        self._members, self._name, self._options = members, name, options
        self._standby: dict[Member, list[Holder]] = {}

    def preview(self) -> Preview:
        members, name, options = self._members, self._name, self._options
        if name == "release-tapes":
            self._choose_standby()
        previews = _on_each(
            members, lambda m: m.repairs.preview(name, options, self._standby.get(m))
        )
        for member, preview in zip(members, previews, strict=True):
            if preview.refusal:
                return replace(preview, refusal=f"In {member.name}: {preview.refusal}")
        chosen = next(p for m, p in zip(members, previews, strict=True) if m not in self._standby)
        everywhere = f"in all {len(members)} ranks"
        return replace(chosen, target=", ".join(filter(None, (chosen.target, everywhere))))

    def _choose_standby(self) -> None:
        """Ranks in which nothing piles up watch the holders that fill in the others."""
        found = _on_each(self._members, lambda m: m.repairs.holders_to_release(self._options))
        holders = list({holder.key: holder for own in found for holder in own}.values())
        if holders:
            self._standby = {
                m: holders for m, own in zip(self._members, found, strict=True) if not own
            }

    def apply(self, errand: Errand) -> RemedyEvent:
        members, name, options = self._members, self._name, self._options
        errand.progress(f"Asking all {len(members)} ranks")
        if refusal := self.preview().refusal:
            return self.record("refused", f"{refusal} No rank was changed.")
        # Ranks step together, so the first one's progress stands for all.
        errands = dict.fromkeys(members, errand.quietly()) | {members[0]: errand}
        baselines = _on_each(members, lambda m: m.repairs.baseline(name, options, errands[m]))
        before = dict(zip(members, baselines, strict=True))
        errand.progress("Waiting for a safe point in each rank")
        events = _on_each(
            members,
            lambda m: m.repairs.put_in_force(
                name, options, before[m], errand.cancel, self._standby.get(m)
            ),
        )
        if errand.measure_s and all(event.state == "applied" for event in events):
            applied = dict(zip(members, events, strict=True))
            events = _on_each(members, lambda m: m.repairs.measure(applied[m], options, errands[m]))
        outcomes = list(zip(members, events, strict=True))
        for member, event in outcomes:
            if event.state != "applied":
                return self._roll_back(member, event, any(e.state == "applied" for e in events))
        member, event = max(outcomes, key=lambda outcome: self._need(*outcome))
        detail = f"In all {len(members)} ranks. The figures are of {member.name}. {event.detail}"
        return replace(event, detail=detail)

    def _need(self, member: Member, event: RemedyEvent) -> tuple[bool, float]:
        return member not in self._standby, (event.before and event.before.growth_per_step) or 0

    def _roll_back(self, culprit: Member, event: RemedyEvent, any_applied: bool) -> RemedyEvent:
        if not any_applied:
            outcome = "No rank was changed."
        elif self._options.once:
            outcome = "Other ranks had already run it once, which cannot be taken back."
        elif (undone := self.undo()).state == "undone":
            outcome = "It was undone in all ranks."
        else:
            outcome = f"Undoing it failed too. {undone.detail}"
        said = self.record(event.state, f"In {culprit.name}: {event.detail} {outcome}")
        return replace(said, before=event.before)

    def undo(self) -> RemedyEvent:
        """Tries every rank, even if one fails: that is the nearest to none."""
        events = _on_each(self._members, lambda m: m.repairs.undo(self._name))
        failed = [(m, e) for m, e in zip(self._members, events, strict=True) if e.state != "undone"]
        if not failed:
            return replace(events[0], detail=f"In all {len(events)} ranks. {events[0].detail}")
        stuck, event = ", ".join(member.name for member, _ in failed), failed[0][1]
        title = REMEDIES[self._name].title
        return replace(event, detail=f"{title} may still be in force in {stuck}. {event.detail}")

    def record(self, state: RemedyState, detail: str) -> RemedyEvent:
        now = self._members[0].journal.now()
        event = RemedyEvent(t=now, remedy=self._name, state=state, detail=detail)
        for member in self._members:
            member.journal.add(event)
        return event
