"""Tell steady growth from warm-up, caches that fill, sawtooth patterns, single jumps and noise."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mlwatch.recording import Series
from mlwatch.recording.series import Floats
from mlwatch.units import MIB

PARTS, OTHER_PARTS = 8, 13
# The slope must be this many standard errors. A rule is asked thousands of times a day.
LEAST_CERTAINTY = 6.0
INTERVAL_WIDTH = 2.45  # Student's t for 95%, at PARTS - 2 degrees of freedom
LEAST_RISE = 8 * MIB
LEAST_RATE = 0.4 * MIB / 60


@dataclass(frozen=True)
class Span:
    """The part of a recording under diagnosis, and the shortest window that may be judged."""

    start: float
    end: float
    shortest_s: float

    @property
    def length(self) -> float:
        return self.end - self.start

    def window_starts(self) -> Iterator[float]:
        """Of windows that reach the end, the longest first.

        The longer a job has been quiet, the longer a rise must last: its first evaluation, say,
        is no leak.
        """
        length = self.length
        while length >= max(self.shortest_s, min(self.length / 12, 600)):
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

    @property
    def rise(self) -> float:
        return self.last - self.first


def _fit(t: Floats, y: Floats) -> tuple[float, float]:
    """The slope and its standard error."""
    dt, dy = t - t.mean(), y - y.mean()
    slope = float(dt @ dy / (dt @ dt))
    residual = dy - slope * dt
    return slope, float(np.sqrt(residual @ residual / max(len(t) - 2, 1) / (dt @ dt)))


def rate_of(series: Series, start: float, end: float) -> float | None:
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


def _survives_other_parts(series: Series, start: float, end: float, floors: bool) -> bool:
    """A sawtooth whose period is close to a part's length looks like a ramp, in those parts."""
    buckets = series.buckets(start, end, OTHER_PARTS)
    slope, error = _fit(buckets.t, buckets.low if floors else buckets.mean)
    return slope > 0.7 * LEAST_CERTAINTY * error


def _onset(series: Series, span: Span) -> float:
    """Where a flat line best gives way to a rising one."""
    buckets = series.buckets(span.start, span.end, 240)
    t, y = buckets.t, buckets.mean - buckets.mean.mean()
    ramps = np.maximum(t[None, :] - t[:-2, None], 0)
    ramps -= ramps.mean(axis=1, keepdims=True)
    best = int(np.argmax(ramps @ y / np.sqrt((ramps**2).sum(axis=1))))
    return span.start if t[best] - span.start < 0.05 * span.length + 1 else float(t[best])


def _is_new_high(series: Series, span: Span, start: float, trend_last: float, rise: float) -> bool:
    """The rising edge of a long sawtooth only climbs back to where it has been."""
    part_s = (span.end - start) / PARTS
    if start - span.start < part_s:
        return True
    count = min(int((start - span.start) / part_s), 400)
    earlier = series.buckets(span.start, start, count).mean
    return not len(earlier) or bool(trend_last > earlier.max() + 0.5 * rise)


def steady_growth(
    series: Series,
    span: Span,
    *,
    least_rise: float = LEAST_RISE,
    least_rate: float = LEAST_RATE,
    floors: bool = False,
) -> Trend | None:
    """Growth that lasts to the end of the span. `floors` looks at each part's lowest value only."""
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


def _describe(series: Series, span: Span, start: float, floors: bool) -> Trend | None:
    since = _onset(series, span)
    # The window may reach back before the onset, which would water the rate down.
    start = min(max(start, since), span.end - span.shortest_s / 2)
    buckets = series.buckets(start, span.end, PARTS)
    if len(buckets) < 3:
        return None
    y = buckets.low if floors else buckets.mean
    slope, error = _fit(buckets.t, y)
    first, last = (float(y.mean() + slope * (t - buckets.t.mean())) for t in (start, span.end))
    return Trend(start, span.end, since, slope, error, max(first, 0), last) if slope > 0 else None
