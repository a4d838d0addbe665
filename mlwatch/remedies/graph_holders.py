"""The planner that chooses the holders whose tapes and graphs may be released."""

from __future__ import annotations

from collections import Counter

from mlwatch.recording.records import Census, Holder
from mlwatch.remedies.spec import Inspected, Options, Plan
from mlwatch.source import stores_into, why_still_needed

RECENT_S = 1800.0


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


def find_holders(process: Inspected, options: Options) -> list[Holder]:
    process.take_census()
    recent = process.recording.records(Census, process.recording.duration_s - RECENT_S)
    own = [census for census in recent if census.worker is None]
    return _growing(own, options.target) if own else []


def plan(process: Inspected, holders: list[Holder], options: Options) -> Plan:
    if not holders:
        what = f"named {options.target} holds" if options.target else "is gathering"
        return Plan(refusal=f"No variable of the job's {what} tapes or autograd graphs.")
    program = process.read_source()
    # A PyTorch graph loses nothing, so only a tape needs the source to show that it is dead.
    doubts = {
        holder.key: why_still_needed(program, holder)
        for holder in holders
        if holder.tapes and not options.force
    }
    chosen = [holder for holder in holders if not doubts.get(holder.key)]
    if not chosen:
        first = holders[0]
        return Plan(
            refusal=f"The tapes in {first.path} may still be needed: {doubts[first.key]}. "
            "Use --force only if you know that no gradient is ever taken from them."
        )
    site = next(iter(stores_into(program, chosen[0], Counter())), None)
    return Plan(chosen, [holder for holder in chosen if holder.key in doubts], site)
