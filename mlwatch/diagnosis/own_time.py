"""Read a series with the job's long evaluations, saves and waits cut out of its time."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mlwatch.recording import Buckets, Series
from mlwatch.recording.series import Floats

FINE_BUCKETS = 416


class OwnTime:
    """A clock that stands still during the gaps, which are in order and do not overlap."""

    def __init__(self, gaps: Sequence[tuple[float, float]] = ()) -> None:
        self.starts, self.ends = np.array(gaps, float).reshape(-1, 2).T
        self._lost = np.append(0.0, np.cumsum(self.ends - self.starts))

    def own(self, wall: Floats) -> Floats:
        count = self.starts.searchsorted(wall, "right")
        still_to_pass = np.maximum(np.append(-np.inf, self.ends)[count] - wall, 0)
        own: Floats = wall - self._lost[count] + still_to_pass
        return own

    def at(self, wall: float) -> float:
        return float(self.own(np.array([wall]))[0])

    def wall(self, own: float) -> float:
        """Convert this clock's time to recording time. A time at a gap gives the gap's start."""
        count = (self.starts - self._lost[:-1]).searchsorted(own - 1e-6)
        return own + float(self._lost[count])


class InOwnTime:
    """A `Series` read by an `OwnTime` clock, so that the gaps are cut out."""

    def __init__(self, series: Series, time: OwnTime) -> None:
        self._series, self._time = series, time

    def buckets(self, start: float, end: float, count: int) -> Buckets:
        time = self._time
        first, last = time.wall(start), time.wall(end)
        within = (time.ends > first) & (time.starts < last)
        if not within.any():
            plain = self._series.buckets(first, last, count)
            return Buckets(time.own(plain.t), plain.low, plain.high, plain.mean, plain.count)
        fine = self._series.buckets(first, last, max(FINE_BUCKETS, 2 * count))
        width = (last - first) / max(FINE_BUCKETS, 2 * count)
        # Gaps that are narrower than a bucket fall into all of them alike.
        wide = within & (time.ends - time.starts > width)
        before = (time.starts[wide] - width).searchsorted(fine.t)
        kept = fine.t > np.append(-np.inf, time.ends[wide] + width)[before]
        t, weights = time.own(fine.t[kept]), fine.count[kept]
        if not len(t):
            return Buckets(t, t, t, t, t)
        places = np.minimum((t - start) / max(end - start, 1e-9) * count, count - 1).astype(int)
        firsts = np.flatnonzero(np.diff(places, prepend=places[0] - 1))
        counts = np.add.reduceat(weights, firsts)
        return Buckets(
            np.add.reduceat(t * weights, firsts) / counts,
            np.minimum.reduceat(fine.low[kept], firsts),
            np.maximum.reduceat(fine.high[kept], firsts),
            np.add.reduceat(fine.mean[kept] * weights, firsts) / counts,
            counts,
        )
