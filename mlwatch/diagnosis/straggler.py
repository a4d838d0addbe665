"""The rank that the others wait for.

Ranks in lockstep all have the same step time, so it is told by where each one spends that time:
the others wait in a collective call, or in the backward pass, which exchanges the gradients.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from statistics import median

from mlwatch.diagnosis.case import Case
from mlwatch.recording.records import Profile, ProfileRow, Site

KIND = "straggler"
LEAST_LEAD = 0.25
LEAST_SAMPLES = 40  # in each part of the time
PARTS = 3
SAME_PACE = 0.8


def _synchronising(row: ProfileRow) -> int:
    return row.samples if row.phase == "backward" else row.waiting


def sync_share(profiles: Iterable[Profile], least_samples: int = 1) -> float | None:
    """Of the samples, those in the backward pass or in a collective call."""
    rows = [row for profile in profiles for row in profile.rows]
    total = sum(row.samples for row in rows)
    return sum(map(_synchronising, rows)) / total if total >= least_samples else None


def _shares_by_part(case: Case, start: float, end: float) -> list[float]:
    """Empty unless each part has steps, and enough samples."""
    shares, length = [], (end - start) / PARTS
    for first in (start + length * number for number in range(PARTS)):
        profiles = (p for p in case.evidence.profiles if first < p.t <= first + length)
        share = sync_share(profiles, LEAST_SAMPLES)
        if share is None or case.evidence.steps.count(first, first + length) < 2:
            return []
        shares.append(share)
    return shares


def _own_work(case: Case) -> dict[tuple[Site | None, str], float]:
    work: Counter[tuple[Site | None, str]] = Counter()
    for row in case.evidence.rows:
        work[row.site, row.phase] += row.samples - _synchronising(row)
    return {place: samples / case.evidence.samples for place, samples in work.items()}


def check(cases: list[Case]) -> bool:
    """Adds to the stragglers' cases. Returns whether the ranks could be compared."""
    cases = [case for case in cases if case.evidence.recording.rank is not None]
    latest_start = max((case.evidence.recent_start for case in cases), default=0.0)
    cases = [case for case in cases if case.evidence.span.end > latest_start]  # since a restart
    if len(cases) < 2:
        return False
    end = min(case.evidence.span.end for case in cases)
    shares = {case: _shares_by_part(case, latest_start, end) for case in cases}
    steps = [case.evidence.steps.count(latest_start, end) for case in cases]
    if not all(shares.values()) or min(steps) < SAME_PACE * max(steps):
        return False
    slowest = min(cases, key=lambda case: sum(shares[case]))
    others = [case for case in cases if case is not slowest]
    usual = [median(shares[case][part] for case in others) for part in range(PARTS)]
    # One evaluation or checkpoint on rank 0 holds the others up too, but does not last.
    if all(theirs - own >= LEAST_LEAD for theirs, own in zip(usual, shares[slowest], strict=True)):
        _report(slowest, others, sum(shares[slowest]) / PARTS, sum(usual) / PARTS, latest_start)
    return True


def _report(case: Case, others: list[Case], own: float, usual: float, since: float) -> None:
    work, elsewhere = _own_work(case), [_own_work(other) for other in others]
    excess = {p: share - median(w.get(p, 0) for w in elsewhere) for p, share in work.items()}
    (site, phase), most = max(excess.items(), key=lambda item: item[1])
    has_line = site is not None and most >= (usual - own) / 2
    # On a GPU, a rank that reads a result waits on that line, for the others as well.
    if len(case.evidence.pools) > 1 and not (has_line and phase == "input"):
        return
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
        case.findings[:] = [f for f in case.findings if f.kind != "input-stall"]
    case.add(
        KIND,
        since=since,
        summary=f"The other ranks wait for rank {case.evidence.recording.rank}.",
        evidence=lines,
        sites=[site] if has_line else [],
        fix=fix,
        **case.time_lost(usual - own),
    )
