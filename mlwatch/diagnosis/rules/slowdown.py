"""Step time drifts up, and no other finding explains it."""

from __future__ import annotations

from collections import Counter

from mlwatch.diagnosis.case import Case, describe_rise, describe_slowdown
from mlwatch.diagnosis.evidence import Evidence
from mlwatch.diagnosis.trend import Trend
from mlwatch.recording.records import Profile, Site

LEAST_SAMPLES = 30
LEAST_MORE_THROTTLED = 0.4


def _seconds_per_step(evidence: Evidence, start: float, end: float) -> dict[Site | None, float]:
    samples: Counter[Site | None] = Counter()
    for profile in evidence.recording.records(Profile, start, end):
        for row in profile.rows:
            samples[row.site] += row.samples
    steps, total = evidence.steps.count(start, end), samples.total()
    if not steps or total < LEAST_SAMPLES:
        return {}
    return {site: count / total * (end - start) / steps for site, count in samples.items()}


def _slowing_line(evidence: Evidence, trend: Trend) -> Site | None:
    """A line with most of the added time and a larger share. A busy machine slows all alike."""
    third = (trend.end - trend.start) / 3
    early = _seconds_per_step(evidence, trend.start, trend.start + third)
    late = _seconds_per_step(evidence, trend.end - third, trend.end)
    if not early or not late:
        return None
    site = max(late, key=lambda each: late[each] - early.get(each, 0))
    added, before, after = late[site] - early.get(site, 0), sum(early.values()), sum(late.values())
    gained_share = late[site] / after > early.get(site, 0) / before or late[site] > 0.8 * after
    return site if added > 0.6 * (after - before) > 0 and gained_share else None


def check(case: Case) -> None:
    evidence = case.evidence
    hooks = [g for g in case.unclaimed() if "items" in g.growing and g.last.path.endswith("_hooks")]
    trend = None if case.slowdown_explained else evidence.slowdown
    if not trend and not any(grower.rise("items") >= 50 for grower in hooks):
        return
    lines = [describe_slowdown(trend, evidence)] if trend else []
    lost = case.time_lost(1 - trend.first / trend.last) if trend else {}
    if hooks:
        group = case.by_cause(hooks)[0]
        case.claim(hooks)
        case.add(
            "slowdown" if trend else "object-accumulation",
            since=trend.since if trend else group[0].start,
            summary=f"Hooks pile up in {group[0].last.path}, and every call runs all of them.",
            evidence=lines + describe_rise(group, "items", "Hooks"),
            fix="Register the hook once, or keep its handle and call handle.remove().",
            **case.about(group),
            **lost,
        )
    elif trend:
        throttling = _throttling(evidence, trend)
        # A slow GPU shows on whichever line waits for it.
        site = None if throttling else _slowing_line(evidence, trend)
        cause = ", for no known reason."
        fix = "Check for other load on the machine, throttling, or growing inputs."
        if site:
            cause = ", and most of the added time is on this line."
            fix = "Look for work that goes over the whole history at every step."
        elif throttling:
            cause = ", and the GPU has begun to throttle."
            fix = "Check the GPU's cooling and its power limit."
        case.add(
            "slowdown",
            since=trend.since,
            summary=f"Steps keep getting slower{cause}",
            evidence=lines + throttling,
            sites=[site],
            holder=_read_at(case, site),
            fix=fix,
            **lost,
        )


def _throttling(evidence: Evidence, trend: Trend) -> list[str]:
    """Only where it is new: many a healthy GPU runs at its power cap all day."""
    third = (trend.end - trend.start) / 3
    before = evidence.gpu_means("throttled", evidence.span.start, trend.start + third)
    early = {gpu.key: share for gpu, share in before}
    return [
        f"The share of time that {gpu.label or 'the GPU'} is throttled went from "
        f"{early[gpu.key]:.0%} to {late:.0%} ({', '.join(gpu.throttled_by)})."
        for gpu, late in evidence.gpu_means("throttled", trend.end - third, trend.end)
        if late - early.get(gpu.key, 1) >= LEAST_MORE_THROTTLED
    ]


def _read_at(case: Case, site: Site | None) -> str | None:
    """A growing container that the slow line names."""
    words = case.words_at(site) if site else set()
    for grower in case.unclaimed():
        name = grower.last.path.partition("[")[0].rpartition(".")[2]
        if "items" in grower.growing and name in words:
            return grower.last.path
    return None
