"""Encode the job's own metrics, which may be of any size, for a file that keeps six decimals.

Each is stored as a whole number: its decimal exponent, then nine digits. In the file, a prefix to
the series' name marks this coding.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from mlwatch.recording import names
from mlwatch.recording.series import Buckets, Floats, Series, bucket_chunks
from mlwatch.recording.storage.branch import Branch
from mlwatch.recording.storage.columns import Points

CODED = "coded/"
DIGITS = 9
MOST_EXPONENT = 290  # of either sign; anything smaller is 0


def encode(values: Floats) -> Floats:
    sizes = np.minimum(np.abs(values), 10.0**MOST_EXPONENT)
    is_zero = sizes < 10.0**-MOST_EXPONENT
    exponents = np.floor(np.log10(np.where(is_zero, 1.0, sizes)))
    digits = np.rint(sizes * 10.0 ** (DIGITS - 1 - exponents))
    carries = digits >= 10**DIGITS
    codes = (exponents + carries + MOST_EXPONENT) * 10**DIGITS
    codes += np.where(carries, 10 ** (DIGITS - 1), digits)
    return np.where(is_zero, 0.0, np.copysign(codes, values))


def decode(codes: Floats) -> Floats:
    exponents, digits = np.divmod(np.abs(codes), 10**DIGITS)
    shifts = np.minimum(exponents - MOST_EXPONENT, MOST_EXPONENT) - (DIGITS - 1)
    # Negative powers of ten are inexact, so 3e-7 comes back as it was only by a division.
    powers = 10.0 ** np.abs(shifts)
    sizes = digits * np.where(shifts < 0, 1.0, powers) / np.where(shifts < 0, powers, 1.0)
    values: Floats = np.copysign(sizes, codes)
    return values


def name_in_file(name: str) -> str:
    pid, own = names.split(name)
    return names.of_member(pid, CODED + own) if names.is_metric(name) else name


def decoded_name(name: str) -> str | None:
    """Undo `name_in_file`, or return None for a series that is stored without coding."""
    pid, own = names.split(name)
    is_coded = own.startswith(CODED + names.METRIC_PREFIX)
    return names.of_member(pid, own.removeprefix(CODED)) if is_coded else None


def _value(code: float) -> float:
    return float(decode(np.array([code]))[0])


class MetricSeries(Series):
    """A metric's series, which gives readers the true values and stores codes in the file.

    A mean of codes means nothing, so buckets and quantiles read every point in their range.
    """

    def __init__(self, coded: Series) -> None:
        self.coded = coded

    @property
    def _view(self) -> Any:  # type: ignore[override]
        """The view of the coded series, which serves the queries that need only times."""
        return self.coded._view

    @property
    def first(self) -> tuple[float, float] | None:
        point = self.coded.first
        return point and (point[0], _value(point[1]))

    @property
    def last(self) -> tuple[float, float] | None:
        point = self.coded.last
        return point and (point[0], _value(point[1]))

    def at(self, t: float) -> float | None:
        code = self.coded.at(t)
        return None if code is None else _value(code)

    def chunks(self, start: float = -np.inf, end: float = np.inf) -> Iterator[Points]:
        return ((times, decode(codes)) for times, codes in self.coded.chunks(start, end))

    def quantile(self, q: float, start: float = -np.inf, end: float = np.inf) -> float | None:
        parts = [values for _, values in self.chunks(start, end)]
        return float(np.quantile(np.concatenate(parts), q)) if parts else None

    def buckets(self, start: float, end: float, count: int, *, keep: bool = True) -> Buckets:
        chunks = self._view.chunks(start, end, keep=keep)
        decoded = ((times, decode(codes)) for times, codes in chunks)
        found = bucket_chunks(decoded, start, end, max(count, 1))
        return dataclasses.replace(found, mean=found.mean.clip(found.low, found.high))

    def extend(self, times: Floats | tuple[float], values: Floats | tuple[float]) -> None:
        self.coded.extend(times, encode(np.asarray(values, float)))

    def take_unwritten(self) -> Points:
        return self.coded.take_unwritten()

    def drop_unwritten(self, keep: int) -> int:
        return self.coded.drop_unwritten(keep)

    def archive(self, branch: Branch) -> None:
        self.coded.archive(branch)
