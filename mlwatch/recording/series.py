"""One numeric series, read as buckets so that the cost of a query does not grow with the run."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from mlwatch.recording.storage.branch import Branch
from mlwatch.recording.storage.columns import NO_POINTS, Floats, Points, join_points, within
from mlwatch.recording.storage.summary import (
    COUNT,
    FIRST,
    HIGH,
    LAST,
    LOW,
    TOTAL,
    blend,
    cells_of,
    group_starts,
    sketch_of,
)

__all__ = ["Buckets", "Floats", "Series", "bucket_chunks"]

RECENT_POINTS = 2**14  # kept in memory even after the archive has them
CHUNK_POINTS = 2**14


@dataclass(frozen=True)
class Buckets:
    """A series summarised over equal spans of time, with the empty spans left out.

    `t` is the mean time of each span's points.
    """

    t: Floats
    low: Floats
    high: Floats
    mean: Floats
    count: Floats

    def __len__(self) -> int:
        return len(self.t)


class _View(NamedTuple):
    """The series at one instant. The first `overlap` points in memory are also in `branch`."""

    times: Floats
    values: Floats
    overlap: int = 0
    branch: Branch | None = None

    @property
    def archived(self) -> int:
        return self.branch.count if self.branch else 0

    @property
    def fresh(self) -> Points:
        return self.times[self.overlap :], self.values[self.overlap :]

    def branch_from(self, start: float) -> Branch | None:
        """Return the archived part of the series, or None if memory has all from `start` on."""
        in_memory = self.overlap == self.archived or (len(self.times) and self.times[0] < start)
        return None if in_memory else self.branch

    def chunks(self, start: float, end: float, *, keep: bool) -> Iterator[Points]:
        if branch := self.branch_from(start):
            yield from branch.chunks(start, end, keep=keep)
        yield within(self.fresh if branch else (self.times, self.values), start, end)

    def count_until(self, t: float, *, inclusive: bool) -> int:
        side: Any = "right" if inclusive else "left"
        if branch := self.branch_from(t):
            return branch.count_until(t, inclusive=inclusive) + int(
                self.fresh[0].searchsorted(t, side)
            )
        return self.archived - self.overlap + int(self.times.searchsorted(t, side))


class Series:
    """A numeric series over time. Readers take no lock: each query uses one immutable view."""

    def __init__(self) -> None:
        self._view = _View(*NO_POINTS)
        self._buffer = np.empty((2, 0))
        self._unwritten = 0
        self._lock = threading.Lock()

    def __len__(self) -> int:
        view = self._view
        return view.archived + len(view.times) - view.overlap

    @property
    def first(self) -> tuple[float, float] | None:
        times, values, _, branch = self._view
        if branch and branch.summaries:
            return branch.summaries[0].first
        return (float(times[0]), float(values[0])) if len(times) else None

    @property
    def last(self) -> tuple[float, float] | None:
        times, values, _, branch = self._view
        if len(times):
            return float(times[-1]), float(values[-1])
        return branch.summaries[-1].last if branch and branch.summaries else None

    def count(self, start: float = -np.inf, end: float = np.inf) -> int:
        view = self._view
        until_end = view.count_until(end, inclusive=True)
        return max(until_end - view.count_until(start, inclusive=False), 0)

    def at(self, t: float) -> float | None:
        """The latest value at or before `t`."""
        times, values, _, branch = self._view
        if index := int(times.searchsorted(t, "right")):
            return float(values[index - 1])
        return branch.at(t) if branch else None

    def quantile(self, q: float, start: float = -np.inf, end: float = np.inf) -> float | None:
        """Return the `q` quantile of the values in the range, or None if there are none.

        It is exact for recent or short ranges, and otherwise within about 1% of the rank.
        """
        view = self._view
        branch = view.branch_from(start)
        if branch is None or branch.is_short(start, end):
            values = join_points(list(view.chunks(start, end, keep=True)))[1]
            return float(np.quantile(values, q)) if len(values) else None
        sketches = list(branch.sketches(start, end))
        if len(values := within(view.fresh, start, end)[1]):
            sketches.append((len(values), sketch_of(values)))
        return float(blend(sketches, np.array([q]))[0]) if sketches else None

    def chunks(self, start: float = -np.inf, end: float = np.inf) -> Iterator[Points]:
        """Yield every point in the range, as arrays of times and values of bounded length."""
        for times, values in self._view.chunks(start, end, keep=False):
            for first in range(0, len(times), CHUNK_POINTS):
                yield times[first : first + CHUNK_POINTS], values[first : first + CHUNK_POINTS]

    def buckets(self, start: float, end: float, count: int, *, keep: bool = True) -> Buckets:
        """Summarise the range in `count` equal buckets, exactly if it is recent or short.

        Otherwise a point may be counted up to half a bucket from where it lies. None is left out.
        Without `keep`, what is read from the file is not cached for the next query.
        """
        view, count = self._view, max(count, 1)
        branch = view.branch_from(start)
        if branch is None or branch.is_short(start, end):
            points = join_points(list(view.chunks(start, end, keep=keep)))
            return _bucket_points(points, start, end, count)
        parts = chain(branch.cells(start, end, (end - start) / count / 2, keep=keep), [view.fresh])
        cells = np.concatenate(
            [
                _reduce(within(part, start, end), start, end, count)
                if isinstance(part, tuple)
                else part
                for part in parts
            ],
            axis=1,
        )
        touching = slice(cells[LAST].searchsorted(start), cells[FIRST].searchsorted(end, "right"))
        return _bucket_cells(cells[:, touching], start, end, count)

    @overload
    def index_at(self, t: float) -> float: ...
    @overload
    def index_at(self, t: NDArray[Any]) -> Floats: ...
    def index_at(self, t: float | NDArray[Any]) -> Any:
        """Return the index at time `t`: 0 at the first point, fractional between, and clamped.

        This is the inverse of `time_of`. It is exact for a scalar. For an array, the error is less
        than the mean gap between the results.
        """
        wanted = np.asarray(t, float)
        if not wanted.size or not len(self):
            return np.zeros_like(wanted)[()]
        low, high = wanted.min(), wanted.max()
        return np.interp(wanted, *self._outline(low, high, wanted.size, by_time=True))

    @overload
    def time_of(self, index: float) -> float: ...
    @overload
    def time_of(self, index: NDArray[Any]) -> Floats: ...
    def time_of(self, index: float | NDArray[Any]) -> Any:
        """The time of the point with this index, counted from 0."""
        wanted = np.asarray(index, float)
        if not wanted.size or not len(self):
            return np.zeros_like(wanted)[()]
        times, indices = self._outline(wanted.min(), wanted.max(), wanted.size, by_time=False)
        return np.interp(wanted, indices, times)

    def _outline(self, low: float, high: float, detail: int, *, by_time: bool) -> Points:
        """Return times and indices of enough points to interpolate from `low` to `high`."""
        view = self._view
        first_index = view.archived - view.overlap
        branch = view.branch_from(low) if by_time else view.branch if low < first_index else None
        skip = view.overlap if branch else 0
        times, first_index = view.times[skip:], first_index + skip
        ends = times.searchsorted([low, high]) if by_time else np.array([low, high]) - first_index
        begin, end = (int(edge) for edge in ends.clip(0, max(len(times) - 1, 0)))
        begin = max(begin - 1, 0)
        times = times[begin : end + 2]
        indices = np.arange(len(times), dtype=float) + first_index + begin
        if branch is None:
            return times, indices
        old_times, old_indices = branch.outline(low, high, detail, by_time=by_time)
        return np.concatenate([*old_times, times]), np.concatenate([*old_indices, indices])

    def extend(self, times: Floats | tuple[float], values: Floats | tuple[float]) -> None:
        with self._lock:
            view = self._view
            used = len(view.times)
            if used + len(times) > self._buffer.shape[1]:
                forgotten = max(min(view.overlap, used - RECENT_POINTS), 0)
                view = view._replace(overlap=view.overlap - forgotten)
                used -= forgotten
                # A new buffer, because readers may still hold the old one.
                self._buffer = np.empty((2, used + max(used // 2, 64) + len(times)))
                self._buffer[:, :used] = view.times[forgotten:], view.values[forgotten:]
            size = used + len(times)
            self._buffer[0, used:size], self._buffer[1, used:size] = times, values
            self._unwritten += len(times)
            self._view = _View(self._buffer[0, :size], self._buffer[1, :size], *view[2:])

    def take_unwritten(self) -> Points:
        """Return the points added since the last call, for the writer to store."""
        with self._lock:
            view, count, self._unwritten = self._view, self._unwritten, 0
        return (view.times[-count:], view.values[-count:]) if count else NO_POINTS

    def drop_unwritten(self, keep: int) -> int:
        """Drop all but the newest `keep` unwritten points, and return how many were dropped."""
        with self._lock:
            view, dropped = self._view, self._unwritten - keep
            if dropped <= 0:
                return 0
            size = len(view.times)
            lost = slice(size - self._unwritten, size - keep)
            self._buffer = np.delete([view.times, view.values], lost, axis=1)
            self._unwritten = keep
            self._view = view._replace(times=self._buffer[0], values=self._buffer[1])
        return dropped

    def archive(self, branch: Branch) -> None:
        """Note that `branch`, in the file, now holds the series' oldest points."""
        with self._lock:
            view = self._view
            overlap = min(view.overlap + branch.count - view.archived, len(view.times))
            self._view = view._replace(overlap=overlap, branch=branch)


def bucket_chunks(chunks: Iterable[Points], start: float, end: float, count: int) -> Buckets:
    """Summarise chunks of points in exact buckets, with one chunk in memory at a time."""
    cells = [_reduce(chunk, start, end, count) for chunk in chain([NO_POINTS], chunks)]
    return _bucket_cells(np.concatenate(cells, axis=1), start, end, count)


def _bucket_points(points: Points, start: float, end: float, count: int) -> Buckets:
    times, values = points
    if not len(times):
        return Buckets(times, times, times, times, times)
    starts = group_starts(times, start, end, count)
    counts = np.diff(starts, append=len(times)).astype(float)
    return Buckets(
        np.add.reduceat(times, starts) / counts,
        np.minimum.reduceat(values, starts),
        np.maximum.reduceat(values, starts),
        np.add.reduceat(values, starts) / counts,
        counts,
    )


def _reduce(points: Points, start: float, end: float, count: int) -> Floats:
    """Reduce points to summary cells, each of which lies within one bucket."""
    if len(points[0]) <= count:
        return cells_of(points)
    found = _bucket_points(points, start, end, count)
    return np.array(
        [found.t, found.t, found.low, found.high, found.mean * found.count, found.count]
    )


def _bucket_cells(cells: Floats, start: float, end: float, count: int) -> Buckets:
    if not cells.shape[1]:
        return _bucket_points(NO_POINTS, start, end, count)
    middles = (cells[FIRST] + cells[LAST]) / 2
    starts = group_starts(middles, start, end, count)
    counts = np.add.reduceat(cells[COUNT], starts)
    return Buckets(
        (np.add.reduceat(middles * cells[COUNT], starts) / counts).clip(start, end),
        np.minimum.reduceat(cells[LOW], starts),
        np.maximum.reduceat(cells[HIGH], starts),
        np.add.reduceat(cells[TOTAL], starts) / counts,
        counts,
    )
