"""Judge whether growth will end by itself, and if so whether it fits in memory until then."""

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
from mlwatch.diagnosis.thresholds import (
    FITS,
    LAST_MOMENT_S,
    LEAST_SHARE,
    STAIRS_LIKENESS,
    SURE_GAINS,
)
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
    """Return an end of unknown time for the growth, or None if memory is too short to trust it.

    That is when the growth has taken half of the room, or is about to reach the limit.
    """
    is_dire = pool.room and pool.room.amount < max(risen, rate * LAST_MOMENT_S)
    return None if is_dire else End("unknown", reason)


def _with_the_pass(evidence: Evidence, pool: Pool, rate: float, how: str = "") -> End | None:
    left = seconds_left(evidence.recording, evidence.span.end)
    if left is None:
        return None
    reason = f"with this pass over the data, in about {format_seconds(left)}{how}"
    return _outlook(pool, rate * left, reason)


class _Gain(NamedTuple):
    """How far the floor of memory rose from one moment to the same point of a later cycle."""

    start: float
    end: float
    rise: float


def _gains_between(pool: Pool, moments: list[float], length: float) -> list[_Gain]:
    """Return how much the floor of memory rose from each of `moments` to the next.

    A floor is the lowest reading in the `length` seconds after its moment, or else the last
    reading.
    """
    series = pool.growing_series
    lows = [(t, min(series.buckets(t, t + length, 1).low, default=series.at(t))) for t in moments]
    floors = [(t, float(low)) for t, low in lows if low is not None]
    return [_Gain(start, end, after - before) for (start, before), (end, after) in pairwise(floors)]


def _gains(evidence: Evidence, pool: Pool, since: float) -> list[_Gain]:
    """Return up to three rises in memory's low point, between the starts of cycles."""
    now = evidence.span.end
    turns = [t for t in evidence.span.turns if pool.growth and max(since, pool.growth.start) <= t]
    if len(turns) < 2:
        return []
    length = min(now - turns[-1], turns[1] - turns[0])
    chosen = sorted({turns[(len(turns) - 1) * part // 3] for part in range(4)})
    return _gains_between(pool, chosen, length)


def _latest_gains(evidence: Evidence, pool: Pool) -> list[_Gain]:
    """Return the rises in memory's low point over the last three cycles, counted back from now.

    Growth seldom begins as a cycle does, so three cycles' worth holds only two whole ones.
    """
    span = evidence.span
    if len(span.turns) < SURE_GAINS:
        return []
    cycle_s = (span.turns[-1] - span.turns[-SURE_GAINS]) / (SURE_GAINS - 1)
    length = min(cycle_s / 8, span.length - SURE_GAINS * cycle_s)
    moments = [span.end - length - back * cycle_s for back in range(SURE_GAINS, -1, -1)]
    return _gains_between(pool, moments, length) if length > 0 else []


def _is_kept(pool: Pool, gain: float, expected: float) -> bool:
    return gain > max(pool.least_rise / 2, LEAST_SHARE * expected)


def has_survived(evidence: Evidence, pool: Pool, rate: float) -> bool:
    """Return whether growth that no variable explains is still there after each epoch.

    Any other part of the job that repeats, such as an evaluation, counts as an epoch here.
    """

    def kept_rate(gain: _Gain) -> float:
        held, length = lasting_rise(evidence, pool, gain.start, gain.end), gain.end - gain.start
        is_kept = _is_kept(pool, gain.rise - held, max(rate * length, 2 * held))
        return (gain.rise - held) / length if is_kept else 0.0

    rates = [kept_rate(gain) for gain in _gains(evidence, pool, evidence.span.start)]
    # Fewer gains may be single jumps, unless they are alike.
    likeness = STAIRS_LIKENESS if len(rates) < SURE_GAINS else 0
    if len(rates) > 1 and min(rates) > likeness * max(rates):
        return True
    latest = _latest_gains(evidence, pool)
    return len(latest) == SURE_GAINS and all(map(kept_rate, latest))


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
        return _outlook(pool, to_come, f"at its limit of {bound:,} items", is_cyclic=False)
    if blame and blame.trimmed_at and not bound:
        end = _at_some_time(pool, rate, risen, f"at the limit set by {where(blame.trimmed_at)}")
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
        end = _with_the_pass(evidence, pool, rate, ", if the next pass uses the same keys")
        return end and end._replace(is_cyclic=False)
    return None


def end_of_growth(evidence: Evidence, pool: Pool) -> End | None:
    """Return the expected end of growth that has no holder, such as that of tf.data's cache."""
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
        said = f"The growth would end {end.reason}, but memory will run out before then."
        return replace(candidate, evidence=[*candidate.evidence, said])
    if end.outlook == "fits":
        summary, doubt = (
            (f"{subject} is growing, but should fit. The growth should end {end.reason}."),
            None,
        )
    else:
        summary = (
            f"{subject} is growing, and its final size is not known. The growth should end "
            f"{end.reason}."
        )
        doubt = f"{subject} is rising; waiting to see whether it stops"
    fix = f"No change is needed if this is intended. Otherwise: {candidate.fix}"
    return replace(
        candidate,
        severity="info",
        summary=summary,
        fix=fix,
        doubt=doubt,
        forecast=None,
        cause="bounded",
    )
