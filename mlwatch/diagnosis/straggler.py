"""The rank that the others wait for.

Ranks in lockstep all have the same step time, so it is told by where each one spends that time:
the others wait in a collective call, or in the backward pass, which exchanges the gradients.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from statistics import median

from mlwatch.diagnosis import thresholds
from mlwatch.diagnosis.candidates import (
    INPUT,
    Candidate,
)
from mlwatch.diagnosis.evidence import Evidence
from mlwatch.recording.records import Profile, ProfileRow, Site

KIND = "straggler"
PARTS = 3


def _synchronising(row: ProfileRow) -> int:
    return row.samples if row.phase == "backward" else row.waiting


def sync_share(profiles: Iterable[Profile], least_samples: float = 1) -> float | None:
    """Of the samples, those in the backward pass or in a collective call."""
    rows = [row for profile in profiles for row in profile.rows]
    total = sum(row.samples for row in rows)
    return sum(map(_synchronising, rows)) / total if total >= least_samples else None


def _shares_by_part(rank: Evidence, start: float, end: float) -> list[float]:
    """Empty unless each part has steps, and enough samples."""
    shares, length = [], (end - start) / PARTS
    for first in (start + length * number for number in range(PARTS)):
        profiles = (p for p in rank.profiles if first < p.t <= first + length)
        share = sync_share(profiles, 0.4 * thresholds.LEAST_SAMPLES)
        if share is None or rank.steps.count(first, first + length) < 2:
            return []
        shares.append(share)
    return shares


def _own_work(rank: Evidence) -> dict[tuple[Site | None, str], float]:
    work: Counter[tuple[Site | None, str]] = Counter()
    for row in rank.rows:
        work[row.site, row.phase] += row.samples - _synchronising(row)
    return {place: samples / rank.samples for place, samples in work.items()}


def check(ranks: list[Evidence]) -> dict[Evidence, Candidate] | None:
    """The straggler, if there is one. None where the ranks cannot be compared."""
    ranks = [rank for rank in ranks if rank.recording.rank is not None]
    latest_start = max((rank.recent_start for rank in ranks), default=0.0)
    ranks = [rank for rank in ranks if rank.span.end > latest_start]  # since a restart
    if len(ranks) < 2:
        return None
    end = min(rank.span.end for rank in ranks)
    shares = {rank: _shares_by_part(rank, latest_start, end) for rank in ranks}
    steps = [rank.steps.count(latest_start, end) for rank in ranks]
    if not all(shares.values()) or min(steps) < thresholds.SAME_PACE * max(steps):
        return None
    slowest = min(ranks, key=lambda rank: sum(shares[rank]))
    others = [rank for rank in ranks if rank is not slowest]
    usual = [median(shares[rank][part] for rank in others) for part in range(PARTS)]
    # One evaluation or checkpoint on rank 0 holds the others up too, but does not last.
    leads = (theirs - own for theirs, own in zip(usual, shares[slowest], strict=True))
    if min(leads) < thresholds.LEAST_RANK_LEAD:
        return {}
    found = _blame(slowest, others, sum(shares[slowest]) / PARTS, sum(usual) / PARTS, latest_start)
    return {slowest: found} if found else {}


def _blame(
    rank: Evidence, others: list[Evidence], own: float, usual: float, since: float
) -> Candidate | None:
    work, elsewhere = _own_work(rank), [_own_work(other) for other in others]
    excess = {p: share - median(w.get(p, 0) for w in elsewhere) for p, share in work.items()}
    (site, phase), most = max(excess.items(), key=lambda item: item[1])
    has_line = site is not None and most >= (usual - own) / 2
    # On a GPU, a rank that reads a result waits on that line, for the others as well.
    if len(rank.pools) > 1 and not (has_line and phase == "input"):
        return None
    lines = [
        f"The other ranks spend {usual:.0%} of their time in the backward pass or in collective "
        f"calls, and this one {own:.0%}."
    ]
    fix = "Check for other load on its cores, and that every rank gets batches of like size."
    if has_line:
        lines.append(f"It spends {most:.0%} more of its time on this line than they do.")
        fix = "Share this line's work evenly among the ranks, or take it out of the step."
    if has_line and phase == "input":
        fix = "Give this rank's input the same speed as the others': its shard, disk or workers."
    return Candidate(
        kind=KIND,
        also_explains=frozenset({INPUT} if has_line and phase == "input" else ()),
        since=since,
        summary=f"The other ranks wait for rank {rank.recording.rank}.",
        evidence=lines,
        sites=[site] if has_line else [],
        fix=fix,
        time_lost=usual - own,
    )
