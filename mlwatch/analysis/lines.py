"""A series reduced to about one point for each column of a plot."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mlwatch.analysis.axis import Span, convert
from mlwatch.analysis.figures import Unit
from mlwatch.analysis.tiles import tiled_buckets
from mlwatch.recording import Buckets, Recording, names
from mlwatch.recording.series import Floats

LEAST_GAP_S = 1.0
LEAST_COUNT_GAP_S = 300.0  # counts come from censuses, which are taken at uneven times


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
        if abs(self.x[index] - x) <= reach:
            return index
        before = int(np.searchsorted(self.x, x)) - 1
        return before if before >= 0 and self.joined[before] else None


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
        self._span, self._count = span, count
        self._times = convert(recording, span, "time")
        self._width_s = max(self._times.width, 1e-4) / count

    def line(self, name: str, label: str, hue: str, *, dashed: bool = False) -> Line:
        series, span = self.recording.series(name), self._span
        none = np.empty(0)
        if not len(series):
            return Line(label, hue, none, none, none, none, none > 0, dashed)
        buckets = tiled_buckets(series, self._times.start, self._times.end, self._width_s)
        gaps = self._gaps(name, buckets)
        x = buckets.t
        if span.axis == "step":
            x = self.recording.series(names.STEP).index_at(x) + 1
        column = np.floor((x - span.start) / span.width * self._count)
        starts = np.flatnonzero(np.append(True, (np.diff(column) > 0) | gaps))
        counts = np.add.reduceat(buckets.count, starts)
        return Line(
            label,
            hue,
            x=np.add.reduceat(x * buckets.count, starts) / counts,
            low=np.minimum.reduceat(buckets.low, starts),
            high=np.maximum.reduceat(buckets.high, starts),
            mean=np.add.reduceat(buckets.mean * buckets.count, starts) / counts,
            joined=np.append(~gaps[starts[1:] - 1], False),
            dashed=dashed,
        )

    def _gaps(self, name: str, buckets: Buckets) -> NDArray[np.bool_]:
        """Between each bucket and the next: whether measuring stopped."""
        series = self.recording.series(name)
        silence = np.diff(buckets.t)
        longest = max(
            2.5 * self._width_s, LEAST_COUNT_GAP_S if name in names.COUNTS else LEAST_GAP_S
        )
        if name == names.STEP:
            silence = silence - buckets.high[1:]  # a long step is no gap
        elif series.first and series.last:
            longest = max(longest, 5 * (series.last[0] - series.first[0]) / len(series))
        return silence > longest
