"""Tell growth from warm-up, caches that fill, sawtooth patterns, single jumps and noise."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from mlwatch.diagnosis.own_time import InOwnTime, OwnTime
from mlwatch.diagnosis.stairs import find_stairs
from mlwatch.diagnosis.thresholds import (
    LEAST_CERTAINTY,
    LEAST_RATE,
    LEAST_RISE,
    NEXT_TO_NOTHING,
    RECENT_S,
    SLOWING,
    STAIRS_FACTOR,
    STAIRS_LIKENESS,
)
from mlwatch.recording import Series
from mlwatch.recording.series import Floats

PARTS, OTHER_PARTS = 8, 13
FINE_PARTS = 240
INTERVAL_WIDTH = 2.45  # Student's t for 95%, at PARTS - 2 degrees of freedom
Readable = Series | InOwnTime


@dataclass(frozen=True)
class Span:
    """The part of a recording under diagnosis, and the shortest window that may be judged."""

    start: float
    end: float
    shortest_s: float
    time: OwnTime = field(default_factory=OwnTime, compare=False)
    turns: Sequence[float] = field(default=(), compare=False)  # when each of its cycles began

    @property
    def length(self) -> float:
        return self.end - self.start

    @property
    def shortest_window_s(self) -> float:
        """The shortest window that may be judged.

        The longer a job has been quiet, the longer a rise must last.
        """
        return max(self.shortest_s, min(self.length / 12, RECENT_S))

    def window_starts(self) -> Iterator[float]:
        """Yield the starts of windows that reach the span's end, the longest window first."""
        length = self.length
        while length >= self.shortest_window_s:
            yield self.end - length
            length /= 1.4


@dataclass(frozen=True)
class Trend:
    start: float  # of the window that showed it
    end: float
    since: float  # when it began, as well as the data can say
    rate: float  # per second
    error: float
    first: float
    last: float
    is_stepwise: bool = False
    is_slowing: bool = False  # as a warm-up does
    is_within_gap: bool = False  # it is that of the stretch which the job is in now

    @property
    def rise(self) -> float:
        return self.last - self.first


def _fit(t: Floats, y: Floats) -> tuple[float, float]:
    """Fit a line to the points, and return its slope and the slope's standard error."""
    dt, dy = t - t.mean(), y - y.mean()
    slope = float(dt @ dy / (dt @ dt))
    residual = dy - slope * dt
    return slope, float(np.sqrt(residual @ residual / max(len(t) - 2, 1) / (dt @ dt)))


def rate_of(series: Readable, start: float, end: float) -> float | None:
    buckets = series.buckets(start, end, 4 * PARTS)
    return _fit(buckets.t, buckets.mean)[0] if len(buckets) >= 4 else None


def _keeps_rising(t: Floats, y: Floats, slope: float) -> bool:
    half = len(t) // 2
    rises = np.diff(y) > 0.2 * slope * np.diff(t)
    return bool(
        np.count_nonzero(~rises) <= 2
        and _fit(t[:half], y[:half])[0] > 0.2 * slope
        and _fit(t[half:], y[half:])[0] > 0.4 * slope
        and y[-1] - y[-3] > 0.3 * slope * (t[-1] - t[-3])
        # A cache that has just filled is flat at the very end, with little noise to excuse it.
        and y[-1] - y[-2] > 0.2 * slope * (t[-1] - t[-2]) - 2 * np.median(np.abs(np.diff(y, 2)))
    )


def _survives_other_parts(series: Readable, start: float, end: float, floors: bool) -> bool:
    """Return whether the rise still shows with the range cut into another number of parts.

    A sawtooth whose period is close to a part's length looks like a ramp in those parts.
    """
    buckets = series.buckets(start, end, OTHER_PARTS)
    slope, error = _fit(buckets.t, buckets.low if floors else buckets.mean)
    return slope > 0.7 * LEAST_CERTAINTY * error


def _onset(series: Readable, span: Span) -> float:
    """Return when growth began: the time at which a flat line best gives way to a rising one."""
    buckets = series.buckets(span.start, span.end, FINE_PARTS)
    t, y = buckets.t, buckets.mean - buckets.mean.mean()
    ramps = np.maximum(t[None, :] - t[:-2, None], 0)
    ramps -= ramps.mean(axis=1, keepdims=True)
    best = int(np.argmax(ramps @ y / np.sqrt((ramps**2).sum(axis=1))))
    return span.start if t[best] - span.start < 0.05 * span.length + 1 else float(t[best])


def _is_new_high(
    series: Readable, span: Span, start: float, trend_last: float, rise: float
) -> bool:
    """Return whether the trend ends well above the series' earlier values.

    The rising edge of a long sawtooth only climbs back to where it has been.
    """
    part_s = (span.end - start) / PARTS
    if start - span.start < part_s:
        return True
    count = min(int((start - span.start) / part_s), 400)
    earlier = series.buckets(span.start, start, count).mean
    return not len(earlier) or bool(trend_last > earlier.max() + 0.5 * rise)


def growth_of(
    series: Series,
    span: Span,
    *,
    least_rise: float = LEAST_RISE,
    least_rate: float = LEAST_RATE,
    floors: bool = False,
) -> Trend | None:
    """Return the growth that lasts to the end of the span, or up to the job's current pause.

    `floors` looks at each part's lowest value only.
    """

    def within(readable: Readable, part: Span) -> Trend | None:
        if part.length < part.shortest_s:
            return None
        steady = _steady(readable, part, least_rise, least_rate, floors)
        return steady or (_stepwise(readable, part, least_rise, least_rate) if least_rise else None)

    def by_epochs() -> Trend | None:
        return _from_turn_to_turn(series, span, least_rise, least_rate) if least_rise else None

    time = span.time
    if not len(series) or span.length <= 0:
        return None
    if not len(time.starts):
        return within(series, span) or by_epochs()
    start, end = time.at(span.start), time.at(span.end)
    shortest = span.shortest_s * max((end - start) / span.length, 0.5)
    own = within(InOwnTime(series, time), Span(start, end, shortest))
    trend = (own and _by_the_wall(own, series, span)) or by_epochs()
    if trend or time.ends[-1] < span.end:
        return trend
    latest = within(
        series, Span(max(float(time.starts[-1]), span.start), span.end, span.shortest_s)
    )
    return latest and replace(latest, is_within_gap=True)


def _from_turn_to_turn(
    series: Series, span: Span, least_rise: float, least_rate: float
) -> Trend | None:
    """Detect growth from the lows at the starts of recent cycles, whatever happens within them."""
    turns = span.turns
    first = min(bisect_right(turns, span.end - span.shortest_window_s) - 1, len(turns) - 3)
    if first < 0:
        return None
    t = np.array([turns[first], turns[(first + len(turns) - 1) // 2], turns[-1]])
    length = min(span.end - t[-1], turns[first + 1] - t[0])
    lows = [series.buckets(each, each + length, 1).low for each in t]
    if not all(map(len, lows)):
        return None
    floors = np.concatenate(lows)
    rises, (slope, error) = np.diff(floors), _fit(t, floors)
    # Samples catch the very lowest of a step only now and then.
    steps = series.buckets(t[-1], t[-1] + min(length, span.shortest_s), PARTS // 2)
    noise = NEXT_TO_NOTHING * float(np.median(steps.high - steps.low)) if len(steps) else 0.0
    is_even = rises.min() >= max(STAIRS_LIKENESS * rises.max(), STAIRS_FACTOR * least_rise, noise)
    if (
        not is_even
        or slope <= least_rate
        or not _is_new_floor(series, span, t[0], floors[-1], rises.sum())
    ):
        return None
    start, level = float(t[0]), float(floors[0])
    last = level + slope * (span.end - start)
    return Trend(
        start, span.end, start, slope, max(error, slope / 10), level, last, is_stepwise=True
    )


def _by_the_wall(own: Trend, series: Series, span: Span) -> Trend | None:
    """Convert a trend from the clock without pauses to recording time.

    Returns None if the memory has been freed since training last ran.
    """
    start, paused_at = span.time.wall(own.start), span.time.wall(own.end)
    since_then = series.buckets(max(paused_at, span.end - span.shortest_s), span.end, 1)
    if (
        paused_at < span.end - 1
        and len(since_then)
        and since_then.high[0] < own.first + own.rise / 2
    ):
        return None
    pace = (own.end - own.start) / (span.end - start)
    since = span.time.wall(own.since)
    return replace(
        own, start=start, end=span.end, since=since, rate=own.rate * pace, error=own.error * pace
    )


def _stepwise(series: Readable, span: Span, least_rise: float, least_rate: float) -> Trend | None:
    for start in list(span.window_starts())[::4]:
        buckets = series.buckets(start, span.end, FINE_PARTS)
        shortest = max((span.end - start) / 8, span.shortest_window_s)
        if stairs := find_stairs(buckets, shortest, STAIRS_FACTOR * least_rise):
            began, first = float(stairs.t[0]), float(stairs.floor[0])
            slope, error = _fit(stairs.t, stairs.floor)
            rise = float(stairs.floor[-1]) - first
            if slope > least_rate and _is_new_floor(series, span, began, first + rise, rise):
                last = first + slope * (span.end - began)
                since = span.start if began - span.start < 0.05 * span.length + 1 else began
                error = max(error, slope / 10)  # a few steps fit a line only roughly
                return Trend(began, span.end, since, slope, error, first, last, is_stepwise=True)
    return None


def _is_new_floor(series: Readable, span: Span, start: float, floor: float, rise: float) -> bool:
    """Return whether `floor` is well above the series' earlier floors.

    A floor that wanders, or an epoch that fills in steps, only climbs to where it has been.
    """
    count = min(int((start - span.start) / (span.end - start) * 3), 400)
    earlier = series.buckets(span.start, start, count).low if count else ()
    return not len(earlier) or bool(floor > max(earlier) + rise / 2)


def _steady(
    series: Readable, span: Span, least_rise: float, least_rate: float, floors: bool
) -> Trend | None:
    for start in span.window_starts():
        buckets = series.buckets(start, span.end, PARTS)
        if len(buckets) < PARTS - 1:
            continue
        for y in (buckets.low,) if floors else (buckets.mean, buckets.low):
            slope, error = _fit(buckets.t, y)
            rise = slope * (span.end - start)
            if (
                slope > max(LEAST_CERTAINTY * error, least_rate)
                and rise >= least_rise
                and _keeps_rising(buckets.t, y, slope)
                and _survives_other_parts(series, start, span.end, floors or y is buckets.low)
                and _is_new_high(series, span, start, buckets.mean[-1], y[-1] - y[0])
            ):
                return _describe(series, span, start, floors or y is buckets.low)
    return None


def _describe(series: Readable, span: Span, start: float, floors: bool) -> Trend | None:
    since = _onset(series, span)
    # The window may reach back before the onset, which would water the rate down.
    start = min(max(start, since), span.end - span.shortest_s / 2)
    buckets = series.buckets(start, span.end, PARTS)
    if len(buckets) < 3:
        return None
    y = buckets.low if floors else buckets.mean
    slope, error = _fit(buckets.t, y)
    first, last = (float(y.mean() + slope * (t - buckets.t.mean())) for t in (start, span.end))
    trend = Trend(start, span.end, since, slope, error, max(first, 0), last)
    # The shorter window may hold a rise and a fall, which leave no rate that can be trusted.
    if slope <= error:
        return None
    return replace(trend, is_slowing=_is_slowing(series, since, span.end))


def _is_slowing(series: Readable, start: float, end: float) -> bool:
    edges = np.linspace(start, end, 4).tolist()
    early, middle, late = (rate_of(series, *third) or 0.0 for third in pairwise(edges))
    return late < SLOWING * early and late < (1 + SLOWING) / 2 * middle
