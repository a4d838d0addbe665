"""Growth has an end, or it has none. Where it has one, what matters is whether it fits."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise
from typing import Literal, NamedTuple

from mlwatch.diagnosis.advice import known_end
from mlwatch.diagnosis.attribution import lasting_rise, unheld_rate
from mlwatch.diagnosis.candidates import Candidate
from mlwatch.diagnosis.cycles import seconds_left, turns_of
from mlwatch.diagnosis.describe import where
from mlwatch.diagnosis.evidence import Evidence
from mlwatch.diagnosis.growers import Grower
from mlwatch.diagnosis.pools import Pool
from mlwatch.diagnosis.thresholds import FITS, LAST_MOMENT_S, LEAST_SHARE, STAIRS_LIKENESS
from mlwatch.recording.records import Epoch
from mlwatch.units import format_seconds


class End(NamedTuple):
    outlook: Literal["fits", "unknown", "overflows"]
    reason: str  # follows "It ends"
    is_cyclic: bool = True  # it starts anew, rather than stays


def _outlook(pool: Pool, to_come: float, reason: str, *, is_cyclic: bool = True) -> End:
    fits = pool.room is None or to_come < FITS * pool.room.amount
    return End("fits" if fits else "overflows", reason, is_cyclic)


def _at_some_time(pool: Pool, rate: float, risen: float, reason: str) -> End | None:
    """It is trusted until it has taken half of the room, or the limit is upon it."""
    is_dire = pool.room and pool.room.amount < max(risen, rate * LAST_MOMENT_S)
    return None if is_dire else End("unknown", reason)


def _with_the_pass(evidence: Evidence, pool: Pool, rate: float, how: str = "") -> End | None:
    left = seconds_left(evidence.recording, evidence.span.end)
    if left is None:
        return None
    reason = f"with this pass over the data, in about {format_seconds(left)}{how}"
    return _outlook(pool, rate * left, reason)


def _gains(evidence: Evidence, pool: Pool, since: float) -> list[tuple[float, float, float]]:
    """From the start of a cycle to that of a later one: the two times, and the floor's rise."""
    now = evidence.span.end
    turns = [t for t in evidence.span.turns if pool.growth and max(since, pool.growth.start) <= t]
    if len(turns) < 2:
        return []
    length = min(now - turns[-1], turns[1] - turns[0])
    chosen = sorted({turns[(len(turns) - 1) * part // 3] for part in range(4)})
    lows = [(t, pool.growing_series.buckets(t, t + length, 1).low) for t in chosen]
    floors = [(t, float(low[0])) for t, low in lows if len(low)]
    return [(start, end, after - before) for (start, before), (end, after) in pairwise(floors)]


def _is_kept(pool: Pool, gain: float, expected: float) -> bool:
    return gain > max(pool.least_rise / 2, LEAST_SHARE * expected)


def has_survived(evidence: Evidence, pool: Pool, rate: float) -> bool:
    """Whether growth that no holder has goes on from each cycle to the next."""
    gains = _gains(evidence, pool, evidence.span.start)
    rates = []
    for start, end, gain in gains:
        held = lasting_rise(evidence, pool, start, end)
        is_kept = _is_kept(pool, gain - held, max(rate * (end - start), 2 * held))
        rates.append((gain - held) / (end - start) if is_kept else 0.0)
    # Two may be single jumps, unless they are alike.
    return len(rates) > 1 and min(rates) > (STAIRS_LIKENESS * max(rates) if len(rates) < 3 else 0)


def _outlives_its_cycle(evidence: Evidence, pool: Pool, grower: Grower, rate: float) -> bool:
    gains = [] if evidence.has_shrunk(grower.last) else _gains(evidence, pool, grower.start)
    return bool(gains) and all(
        _is_kept(pool, gain, rate * (end - start)) for start, end, gain in gains
    )


def end_of_holder(evidence: Evidence, pool: Pool, grower: Grower, rate: float) -> End | None:
    holder, blame = grower.last, evidence.blame(grower.last)
    risen = rate * (grower.end - grower.start)
    bound = holder.capacity or (blame.most_items if blame else None)
    if bound and holder.items and holder.items <= bound and grower.rise("items") > 0:
        to_come = risen / grower.rise("items") * (bound - holder.items)
        return _outlook(pool, to_come, f"at its bound of {bound:,} items", is_cyclic=False)
    if blame and blame.trimmed_at and not bound:
        end = _at_some_time(pool, rate, risen, f"at the bound set by {where(blame.trimmed_at)}")
        return end and end._replace(is_cyclic=False)
    if _outlives_its_cycle(evidence, pool, grower, rate):
        return None
    if blame and blame.emptied_at:
        how = f"when {where(blame.emptied_at)} empties it"
        if end := _with_the_pass(evidence, pool, rate, f", {how}"):
            return end
        if pool.growth is None or evidence.has_shrunk(holder):
            return _outlook(pool, risen, how)
        return _at_some_time(pool, rate, risen, how)
    if grower.is_in_library_call:
        reason = known_end(holder) or (evidence.stretch and f"with this {evidence.stretch}")
        end = _with_the_pass(evidence, pool, rate)
        return end or (_at_some_time(pool, rate, risen, reason) if reason else None)
    is_first_pass = not evidence.recording.records(Epoch, grower.start, grower.end)[1:]
    if blame and blame.is_cache and is_first_pass:
        end = _with_the_pass(evidence, pool, rate, ", if the next has the same keys")
        return end and end._replace(is_cyclic=False)
    return None


def end_of_growth(evidence: Evidence, pool: Pool) -> End | None:
    """For growth with no holder, such as that of tf.data's cache."""
    growth = pool.growth
    if growth is None or has_survived(evidence, pool, unheld_rate(evidence, pool)):
        return None
    if end := _with_the_pass(evidence, pool, growth.rate, ", if it is a cache or a metric"):
        return end
    if evidence.stretch or turns_of(evidence.recording, evidence.span.start, evidence.span.end):
        cycle = evidence.stretch if growth.is_within_gap else None
        return _at_some_time(pool, growth.rate, growth.rise, f"with this {cycle or 'epoch'}")
    return None


def with_end(candidate: Candidate, end: End | None, subject: str) -> Candidate:
    if end is None:
        return candidate
    if end.outlook == "overflows":
        said = f"It would end {end.reason}, but there is not the room to get there."
        return replace(candidate, evidence=[*candidate.evidence, said])
    if end.outlook == "fits":
        summary, doubt = f"{subject} grows, and fits: that should end {end.reason}.", None
    else:
        summary = f"{subject} grows. That should end {end.reason}, at a size that is not known."
        doubt = f"{subject} is rising; waiting for that to end"
    fix = f"Nothing, if that is intended. Otherwise: {candidate.fix}"
    return replace(
        candidate,
        severity="info",
        summary=summary,
        fix=fix,
        doubt=doubt,
        forecast=None,
        cause="bounded",
    )
