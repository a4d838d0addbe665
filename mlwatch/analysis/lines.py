"""A series reduced to about one point for each column of a plot."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mlwatch.analysis.axis import Axis, Span, convert
from mlwatch.analysis.figures import Unit
from mlwatch.recording import Buckets, Recording, Series, names
from mlwatch.recording.series import Floats

LEAST_GAP_S = 1.0


@dataclass(frozen=True)
class Line:
    """`low` and `high` are each column's extremes. `joined[i]` is false before a gap."""

    label: str
    hue: str
    x: Floats
    low: Floats
    high: Floats
    mean: Floats
    joined: NDArray[np.bool_]
    dashed: bool = False

    def nearest(self, x: float, reach: float) -> int | None:
        """The point to read out at `x`. None in a gap, and beyond the ends."""
        if not len(self.x):
            return None
        index = int(np.argmin(np.abs(self.x - x)))
        before = int(np.searchsorted(self.x, x)) - 1
        on_line = before >= 0 and self.joined[before]
        return index if on_line or abs(self.x[index] - x) <= reach else None


@dataclass(frozen=True)
class Track:
    """One plot. With no lines, `note` says why. Stacked lines hold their own thickness."""

    key: str
    title: str
    unit: Unit
    lines: tuple[Line, ...] = ()
    note: str = ""
    stacked: bool = False
    weight: float = 1.0


class Columns:
    """Reads a recording's series over one span."""

    def __init__(self, recording: Recording, span: Span, count: int) -> None:
        self.recording = recording
        self.axis: Axis = span.axis
        self._times = convert(recording, span, "time")
        # Columns sit on a fixed grid, so that a moving view does not shimmer.
        self._width = 2 ** (math.ceil(4 * math.log2(max(self._times.width, 1e-4) / count)) / 4)
        first = math.floor(self._times.start / self._width) - 1
        self._count = math.ceil(self._times.end / self._width) + 1 - first
        self._start, self._end = first * self._width, (first + self._count) * self._width

    def line(self, name: str, label: str, hue: str, *, dashed: bool = False) -> Line:
        series = self.recording.series(name)
        buckets = self._read(series)
        silence = np.diff(buckets.t)
        longest = max(2.5 * self._width, LEAST_GAP_S)
        if name == names.STEP:
            silence = silence - buckets.high[1:]  # a long step is no gap
        elif series.first and series.last:
            longest = max(longest, 5 * (series.last[0] - series.first[0]) / len(series))
        joined = np.append(silence <= longest, False)[: len(buckets)]
        x = buckets.t
        if self.axis == "step":
            x = self.recording.series(names.STEP).index_at(x) + 1
        return Line(label, hue, x, buckets.low, buckets.high, buckets.mean, joined, dashed)

    def _read(self, series: Series) -> Buckets:
        """With the nearest point beyond each edge, so that lines run out of the plot."""
        found = series.buckets(self._start, self._end, self._count)
        if len(found) > self._count / 2 or not len(series):
            return found
        table = np.array([found.t, found.low, found.high, found.mean, found.count])
        after = series.count(end=self._end)
        before = after - series.count(self._start, self._end) - 1
        parts = [_point(series, before), table, _point(series, after)]
        return Buckets(*np.concatenate(parts, axis=1))


def _point(series: Series, index: int) -> Floats:
    if not 0 <= index < len(series):
        return np.empty((5, 0))
    t = series.time_of(index)
    value = series.at(t)
    return np.array([[t, value, value, value, 1.0]], float).T
