"""A recording as its readers see it. One thread adds to it while any others read."""

from __future__ import annotations

from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from mlwatch.recording.records import AnyRecord, Header, Record
from mlwatch.recording.series import Series

R = TypeVar("R", bound=Record)


class Recording:
    def __init__(self, header: Header) -> None:
        self.header = header
        self.duration_s = 0.0
        self._series: dict[str, Series] = {}
        self._records: dict[type, list[Record]] = {}

    def add(self, record: AnyRecord) -> None:
        self._records.setdefault(type(record), []).append(record)
        self.duration_s = max(self.duration_s, record.t)

    def add_points(self, name: str, times: ArrayLike, values: ArrayLike) -> None:
        """Times must not run backwards within a series."""
        moments = np.atleast_1d(np.asarray(times, float))
        if len(moments):
            series = self._series.setdefault(name, Series())
            series.extend(moments, np.atleast_1d(np.asarray(values, float)))
            self.duration_s = max(self.duration_s, float(moments[-1]))

    def names(self) -> list[str]:
        return list(self._series)

    def series(self, name: str) -> Series:
        """Empty where nothing was measured."""
        return self._series.get(name) or Series()

    def records(self, kind: type[R], start: float = -np.inf, end: float = np.inf) -> list[R]:
        found = self._records.get(kind, [])
        return [record for record in found if isinstance(record, kind) and start <= record.t <= end]

    def latest(self, kind: type[R]) -> R | None:
        return next(reversed(self.records(kind)), None)
