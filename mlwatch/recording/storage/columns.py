"""Numbers as the file holds them: whole multiples of a unit, as differences from the last."""

from __future__ import annotations

from itertools import chain

import msgspec
import numpy as np
from numpy.typing import NDArray

from mlwatch.recording.storage.blocks import CorruptError

Floats = NDArray[np.float64]
Points = tuple[Floats, Floats]  # times and values

DECIMALS = 6
_SCALE = 10.0**DECIMALS
LARGEST_WITH_DECIMALS = 2.0**32
_LARGEST = 2.0**60
NO_POINTS: Points = (np.empty(0), np.empty(0))


class Column(msgspec.Struct, frozen=True, array_like=True, gc=False):
    decimals: int
    differences: list[int]
    factor: int = 1  # common to all the differences, and taken out of them


def as_stored(numbers: Floats) -> Floats:
    """Round numbers as the file will, so that a live recording equals its reopened file."""
    sizes = np.abs(numbers)
    if sizes.max(initial=0) < LARGEST_WITH_DECIMALS:
        return numbers.round(DECIMALS)
    numbers = np.where(sizes <= _LARGEST, numbers, np.nan)
    return np.where(sizes < LARGEST_WITH_DECIMALS, numbers.round(DECIMALS), numbers.round())


def one_as_stored(number: float) -> float:
    if abs(number) < LARGEST_WITH_DECIMALS:
        return round(number * _SCALE) / _SCALE  # as NumPy rounds
    return float(round(number)) if abs(number) <= _LARGEST else np.nan


def pack_column(numbers: Floats) -> Column:
    whole, decimals = np.rint(numbers), 0
    if (whole != numbers).any() and np.abs(numbers).max() < LARGEST_WITH_DECIMALS:
        whole, decimals = np.rint(numbers * _SCALE), DECIMALS
    integers = whole.astype(np.int64)
    integers[1:] -= integers[:-1].copy()
    factor = int(np.gcd.reduce(integers)) or 1
    return Column(decimals, (integers // factor).tolist(), factor)


def unpack_columns(columns: list[Column]) -> Floats:
    """Decode several columns into one array.

    They are many and short, so NumPy decodes them all at once.
    """
    lengths = np.array([len(column.differences) for column in columns])
    if not lengths.all() or any(column.decimals not in (0, DECIMALS) for column in columns):
        raise CorruptError("a column is empty or has an unknown unit")
    try:
        flat = np.fromiter(chain.from_iterable(part.differences for part in columns), np.int64)
        flat *= np.fromiter((column.factor for column in columns), np.int64).repeat(lengths)
    except OverflowError as error:
        raise CorruptError("a number is out of range") from error
    sums, starts = flat.cumsum(), lengths.cumsum() - lengths
    sums -= np.repeat(sums[starts] - flat[starts], lengths)
    numbers: Floats = sums / np.repeat([10.0**column.decimals for column in columns], lengths)
    return numbers


_runs = msgspec.msgpack.Decoder(dict[int, msgspec.Raw])
_run = msgspec.msgpack.Decoder(tuple[Column, Column])


def split_points(payload: bytes) -> dict[int, msgspec.Raw]:
    """Split a points block of format 1 into one run for each series, by the series' number."""
    return _runs.decode(payload)


def unpack_runs(runs: list[msgspec.Raw]) -> Points:
    pairs = [_run.decode(run) for run in runs]
    if any(len(times.differences) != len(values.differences) for times, values in pairs):
        raise CorruptError("times and values differ in number")
    return unpack_columns([pair[0] for pair in pairs]), unpack_columns([pair[1] for pair in pairs])


def join_points(parts: list[Points]) -> Points:
    if len(parts) <= 1:
        return parts[0] if parts else NO_POINTS
    return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])


def within(points: Points, start: float, end: float) -> Points:
    times, values = points
    inside = slice(times.searchsorted(start), times.searchsorted(end, "right"))
    return times[inside], values[inside]
