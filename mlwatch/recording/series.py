"""One numeric series, read as buckets so that the cost of a query does not grow with the run."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Buckets:
    """Equal spans of time; the empty ones are left out. `t` is the mean time of a span's points."""

    t: Floats
    low: Floats
    high: Floats
    mean: Floats
    count: Floats

    def __len__(self) -> int:
        return len(self.t)


class Series:
    def __init__(self) -> None:
        self._points = np.empty((2, 0))

    def extend(self, times: Floats, values: Floats) -> None:
        self._points = np.concatenate([self._points, [times, values]], axis=1)

    def __len__(self) -> int:
        return int(self._points.shape[1])

    @property
    def first(self) -> tuple[float, float] | None:
        return (float(self._points[0, 0]), float(self._points[1, 0])) if len(self) else None

    @property
    def last(self) -> tuple[float, float] | None:
        return (float(self._points[0, -1]), float(self._points[1, -1])) if len(self) else None

    def _within(self, start: float, end: float) -> Floats:
        points = self._points
        return points[
            :, np.searchsorted(points[0], start) : np.searchsorted(points[0], end, "right")
        ]

    def count(self, start: float = -np.inf, end: float = np.inf) -> int:
        return int(self._within(start, end).shape[1])

    def at(self, t: float) -> float | None:
        """The latest value at or before `t`."""
        values = self._within(-np.inf, t)[1]
        return float(values[-1]) if len(values) else None

    def quantile(self, q: float, start: float = -np.inf, end: float = np.inf) -> float | None:
        values = self._within(start, end)[1]
        return float(np.quantile(values, q)) if len(values) else None

    def chunks(
        self, start: float = -np.inf, end: float = np.inf
    ) -> Iterator[tuple[Floats, Floats]]:
        """Every point, as times and values, a bounded number at a time."""
        times, values = self._within(start, end)
        yield times, values

    def buckets(self, start: float, end: float, count: int) -> Buckets:
        times, values = self._within(start, end)
        if not len(times):
            return Buckets(times, times, times, times, times)
        index = np.minimum((times - start) * count // max(end - start, 1e-9), count - 1)
        firsts = np.flatnonzero(np.diff(index, prepend=-1))
        counts = np.diff(firsts, append=len(times)).astype(float)
        return Buckets(
            np.add.reduceat(times, firsts) / counts,
            np.minimum.reduceat(values, firsts),
            np.maximum.reduceat(values, firsts),
            np.add.reduceat(values, firsts) / counts,
            counts,
        )
