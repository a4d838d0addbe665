"""Detect memory that grows with no holder visible from Python."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from mlwatch.diagnosis import attribution, thresholds
from mlwatch.diagnosis.candidates import Candidate, Leak, Look, of_pool
from mlwatch.diagnosis.ends import end_of_growth, has_survived, with_end
from mlwatch.diagnosis.evidence import Evidence
from mlwatch.diagnosis.pools import Pool
from mlwatch.diagnosis.rules.accumulation import piling_up
from mlwatch.diagnosis.spans import was_probed
from mlwatch.diagnosis.trend import Trend, rate_of
from mlwatch.recording import names
from mlwatch.recording.records import Garbage
from mlwatch.units import format_bytes


def check(evidence: Evidence) -> Iterator[Candidate]:
    for pool in evidence.pools:
        growth, rest = pool.growth, attribution.unheld_rate(evidence, pool)
        if growth is None or rest * (growth.end - growth.start) < thresholds.LEAST_RISE:
            continue
        # Beside a known leak, only live memory counts: the rest is the scatter that it causes.
        unheld_live = (growth.rate if pool.live_rate is None else pool.live_rate) - (
            growth.rate - rest
        )
        if rest == growth.rate or unheld_live > thresholds.MOST_OF * growth.rate:
            yield _judge(evidence, pool, growth, rest)


def _judge(evidence: Evidence, pool: Pool, growth: Trend, rest: float) -> Candidate:
    traced, is_beside_another = attribution.leaking_line(evidence, pool, rest), rest < growth.rate
    looks = frozenset({Look("libraries"), Look("garbage"), Look("lines", pool.device)})
    found = _candidate(evidence, pool, growth)
    found = replace(found, symptoms=of_pool(pool, "rest"), looks=looks)
    if not is_beside_another:
        found = replace(found, symptoms=of_pool(pool, "rest", "growth"))
    is_lasting = has_survived(evidence, pool, rest)
    if is_beside_another and not traced:
        # A holder that has an end is no cause of what outlasts the epochs.
        groups = attribution.weighty_groups(evidence, pool)
        if not (is_lasting and all(evidence.may_end(group[0]) for group in groups)):
            return replace(found, is_unspoken=True, leak=None, symptoms=frozenset())
    if _may_be_settling(pool, growth) or (not traced and _is_within_heap(evidence, pool, growth)):
        return replace(found, is_unspoken=True, leak=None)
    if not is_lasting and pool.has_freed(growth.rise, growth.start):
        return replace(found, is_unspoken=True, leak=None)
    is_looking = any(attribution.is_awaited(evidence, look) for look in looks)
    if is_looking and attribution.may_wait(evidence, pool, growth.since):
        return attribution.unspoken(found, pool.name)
    if is_looking and _was_cut_short(evidence, pool, growth):
        doubt = f"{pool.name} rose a little; watching ended before the cause was known"
        return replace(found, is_unspoken=True, doubt=doubt)
    if reason := _may_end_by_itself(evidence, pool, growth, is_proven=is_lasting or bool(traced)):
        return replace(found, is_unspoken=True, doubt=f"{pool.name} is rising; {reason}")
    if traced is None:
        return with_end(found, end_of_growth(evidence, pool), pool.name)
    line, steps = traced
    # Objects whose memory is native look empty to a census, but their number still shows.
    for grower in evidence.growers:
        if "items" in grower.growing and line.site in evidence.blamed(grower.last):
            holder = piling_up(evidence, pool, [grower], None)
            return replace(holder, symptoms=holder.symptoms | found.symptoms)
    said = f"This line leaks {format_bytes(line.bytes / steps)} in each step."
    return replace(found, sites=[line.site], evidence=[said], looks=frozenset())


def _was_cut_short(evidence: Evidence, pool: Pool, growth: Trend) -> bool:
    """Return whether the probe left while it was still investigating a small rise.

    Its leaving does not make that rise a leak.
    """
    return (
        was_probed(evidence.recording)
        and growth.rise < thresholds.LEAST_UNCONFIRMED_RISE
        and attribution.has_time_to_look(evidence, pool, growth.since)
    )


def _may_be_settling(pool: Pool, growth: Trend) -> bool:
    """Return whether a small rise may only be memory settling.

    After a warm-up, or a deep census, RSS creeps up a little while live memory stays flat.
    """
    if pool.gpu:
        return False
    if growth.is_stepwise:
        floors = pool.live.buckets(growth.start, growth.end, 3).low
        is_live = len(floors) < 3 or floors[-1] - floors[0] > growth.rise / 3
        return growth.rise < (
            thresholds.LEAST_UNCONFIRMED_RISE if is_live else thresholds.LEAST_PEAK
        )
    lately = rate_of(pool.live, (growth.start + growth.end) / 2, growth.end)
    is_flat = lately is not None and lately < (1 - thresholds.MOST_OF) * growth.rate
    return is_flat and growth.rise < thresholds.LEAST_UNCONFIRMED_RISE


def _is_within_heap(evidence: Evidence, pool: Pool, growth: Trend) -> bool:
    """Return whether the growth after the first cycle may all be free memory that malloc keeps.

    The first cycle may have filled a cache, which would make the whole look like live growth.
    """
    since = next((t for t in evidence.span.turns if t > growth.start), None)
    free = evidence.recording.series(names.HEAP_FREE).at(growth.end)
    if pool.gpu or since is None or free is None:
        return False
    held, live = (each.buckets(since, growth.end, 3).low for each in (pool.held, pool.live))
    if min(len(held), len(live)) < 3:
        return False
    gain = held[-1] - held[0]
    return bool(gain < free and live[-1] - live[0] < max(gain / 2, thresholds.LEAST_RISE))


def _may_end_by_itself(
    evidence: Evidence, pool: Pool, growth: Trend, *, is_proven: bool
) -> str | None:
    forecast = pool.forecast(growth.rate, growth.error)
    if forecast and forecast.seconds < thresholds.LAST_MOMENT_S:
        return None
    if _awaits_collector(evidence, pool, growth):
        return "waiting for Python's garbage collector"
    return "the rise is slowing down" if growth.is_slowing and not is_proven else None


def _since_collected(pool: Pool, growth: Trend, searches: list[Garbage]) -> list[Garbage]:
    """Return the garbage searches since the last full collection, if that undid the growth.

    Otherwise return all of them.
    """
    before = [each for each in searches if each.collections < searches[-1].collections]
    if not before:
        return searches
    after = searches[len(before) :]
    began, fell_to = (
        pool.live.buckets(start, end, 1).low
        for start, end in ((growth.start, before[-1].t), (before[-1].t, after[0].t))
    )
    risen = growth.rate * (before[-1].t - growth.start)
    is_back = len(began) and len(fell_to) and fell_to[0] - began[0] < risen / 3
    return after if is_back else searches


def _awaits_collector(evidence: Evidence, pool: Pool, growth: Trend) -> bool:
    """Return whether the growth may be garbage that awaits a full collection.

    Each new object brings one nearer, so such growth cannot go on for long.
    """
    searches = evidence.recording.records(Garbage, evidence.span.start, growth.end)
    within = _since_collected(pool, growth, [each for each in searches if each.t >= growth.since])
    # Until there are two, what the job did between earlier collections is the best guide.
    earlier = [pair for pair in pairwise(searches) if pair[0].collections == pair[1].collections]
    pairs = [(within[0], within[-1])] if len(within) > 1 else earlier
    if not pairs:
        return False
    first, last = pairs[-1]
    # The searches begin only once growth is seen, and so miss a part of it.
    covered = min(max((last.t - first.t) / (growth.end - growth.start), 1 / 3), 1)
    new_blocks = (last.blocks - first.blocks) / covered
    is_many = new_blocks > thresholds.LEAST_NEW_OBJECTS * first.blocks
    return is_many and first.collections == last.collections


def _candidate(evidence: Evidence, pool: Pool, growth: Trend) -> Candidate:
    if len(evidence.censuses) >= thresholds.LEAST_CENSUSES:
        summary = f"{pool.name} keeps growing, and no Python variable was found to hold it."
        fix = "Look for a native buffer or handle that is made each step and never freed or closed."
    else:
        summary = (
            f"{pool.name} keeps growing. The cause is unknown, because mlwatch could not inspect "
            "the job's variables."
        )
        fix = "Run `mlwatch doctor PID` to see why mlwatch cannot inspect this job."
    kind = "gpu-growth" if pool.gpu else "host-growth"
    return Candidate(kind=kind, since=growth.since, summary=summary, fix=fix, leak=Leak(pool))
