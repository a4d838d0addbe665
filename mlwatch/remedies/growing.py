"""Find the holders that keep gathering something, for the remedies that act on holders."""

from __future__ import annotations

from collections.abc import Callable

from mlwatch.recording.records import Census, Holder
from mlwatch.remedies.spec import Inspected

RECENT_S = 1800.0


def growing_holders(
    process: Inspected, target: str | None, amount: Callable[[Holder], int]
) -> list[tuple[Holder, bool]]:
    """Take a census, and return the holders named `target`, or else those whose amount has risen.

    Each comes with whether it is the innermost of them.
    """
    process.take_census()
    recent = process.recording.records(Census, process.recording.duration_s - RECENT_S)
    censuses = [census for census in recent if census.worker is None]
    if not censuses:
        return []
    earlier = [{holder.key: amount(holder) for holder in c.holders} for c in censuses[-6:-1]]
    found = []
    for holder in censuses[-1].holders:
        amounts = [seen[holder.key] for seen in earlier if holder.key in seen] + [amount(holder)]
        grew = len(amounts) > 2 and amounts == sorted(amounts) and amounts[-2] > amounts[0]
        named = target is not None and (holder.path == target or holder.path.endswith(f".{target}"))
        if amount(holder) and (named if target else grew):
            found.append(holder)
    parents = {censuses[-1].holders[h.parent].key for h in found if h.parent is not None}
    return [(holder, holder.key not in parents) for holder in found]
