"""Choose the holders whose tapes and graphs may be released."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from mlwatch.attach import Link
from mlwatch.blame import stores_into, why_still_needed
from mlwatch.recording import Recording
from mlwatch.recording.records import Census, Holder, Site
from mlwatch.remedies import Options
from mlwatch.session.sources import Sources

LOOKS = 8
BETWEEN_LOOKS_S = 0.6
RECENT_S = 1800.0


@dataclass
class Choice:
    holders: list[Holder] = field(default_factory=list)
    checked: list[Holder] = field(default_factory=list)  # their tapes are never used again
    site: Site | None = None
    refusal: str | None = None


def _amount(holder: Holder) -> int:
    return holder.tapes + holder.graph_tensors + holder.graph_nodes


def _growing(censuses: list[Census], target: str | None) -> list[Holder]:
    """The innermost holders that have more tapes or graph than they had."""
    earlier = [{holder.key: _amount(holder) for holder in c.holders} for c in censuses[-6:-1]]
    found = []
    for holder in censuses[-1].holders:
        amounts = [seen[holder.key] for seen in earlier if holder.key in seen] + [_amount(holder)]
        grew = len(amounts) > 2 and amounts == sorted(amounts) and amounts[-2] > amounts[0]
        named = target is not None and (holder.path == target or holder.path.endswith(f".{target}"))
        if _amount(holder) and (named if target else grew):
            found.append(holder)
    parents = {censuses[-1].holders[h.parent].key for h in found if h.parent is not None}
    return [holder for holder in found if holder.key not in parents]


def gathering(
    link: Link, recording: Recording, options: Options, wait: Callable[[float], bool]
) -> list[Holder]:
    for _ in range(LOOKS):
        link.ask("census", 60)
        recent = recording.records(Census, recording.duration_s - RECENT_S)
        own = [census for census in recent if census.worker is None]
        holders = _growing(own, options.target) if own else []
        if holders or options.target or not wait(BETWEEN_LOOKS_S):
            break
    return holders


def choose(link: Link, holders: list[Holder], sources: Sources, options: Options) -> Choice:
    if not holders:
        what = f"named {options.target} holds" if options.target else "is gathering"
        return Choice(refusal=f"No variable of the job's {what} tapes or autograd graphs.")
    program = sources.program(link)
    # A PyTorch graph loses nothing, so only a tape needs the source to show that it is dead.
    doubts = {
        holder.key: why_still_needed(program, holder)
        for holder in holders
        if holder.tapes and not options.force
    }
    chosen = [holder for holder in holders if not doubts.get(holder.key)]
    if not chosen:
        first = holders[0]
        return Choice(
            refusal=f"The tapes in {first.path} may still be needed: {doubts[first.key]}. "
            "Use --force only if you know that no gradient is ever taken from them."
        )
    site = next(iter(stores_into(program, chosen[0], Counter())), None)
    return Choice(chosen, [holder for holder in chosen if holder.key in doubts], site)
