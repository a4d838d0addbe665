"""Encode points as differences from earlier ones, which may lie in an earlier block.

A flush holds only a few points of each series, so whole values would be most of its size. Blocks
form short chains instead, and damage costs no more than the rest of its chain.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from mlwatch.recording.storage.blocks import Block, CorruptError, Kind
from mlwatch.recording.storage.columns import (
    DECIMALS,
    LARGEST_WITH_DECIMALS,
    Floats,
    Points,
    join_points,
    split_points,
    unpack_runs,
)

Integers = NDArray[np.int64]

POINT_KINDS = (Kind.POINTS, Kind.DELTAS, Kind.DEFLATED_DELTAS)
CHAIN_BYTES = 2048
CHAIN_BLOCKS = 128  # so that a block's place in its chain is its first byte
# A larger block stores every time, so that no small file can unpack to a vast one.
MOST_SHARING_POINTS = 2**16

# How a column is stored. The last is for times, and the one before it for values.
_CODINGS = 7
_MICROS, _MILLIS, _ONES, _PAGES, _AS_BEFORE, _UNCHANGED, _PLUS_VALUES = range(_CODINGS)
_UNITS = np.array([1, 1000, 1, 4096, 0, 0, 1])
_DIVISORS = np.array([1e6, 1e6, 1, 1, 1, 1, 1e6])
_SCALE = 10**DECIMALS


class _Column(NamedTuple):
    coding: int
    numbers: list[int]


def _zigzag(numbers: list[int]) -> list[int]:
    return [2 * number if number >= 0 else -2 * number - 1 for number in numbers]


def _in_largest_unit(differences: list[int], fractional: bool) -> _Column:
    fine, coarse, unit = (_MICROS, _MILLIS, 1000) if fractional else (_ONES, _PAGES, 4096)
    if any(difference % unit for difference in differences):
        return _Column(fine, differences)
    return _Column(coarse, [difference // unit for difference in differences])


def _varints(numbers: list[int]) -> bytes:
    packed = bytearray()
    for number in numbers:
        while number > 0x7F:
            packed.append(number & 0x7F | 0x80)
            number >>= 7
        packed.append(number)
    return bytes(packed)


class Packer:
    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        """Start a new chain, so that the next block depends on no earlier one."""
        self._last: dict[tuple[int, bool], tuple[bool, int]] = {}
        self._blocks = self._bytes = 0

    def pack(self, points: dict[int, Points]) -> bytes:
        if self._bytes >= CHAIN_BYTES or self._blocks >= CHAIN_BLOCKS:
            self.restart()
        may_share = sum(len(times) for times, _ in points.values()) <= MOST_SHARING_POINTS
        numbers, following = [self._blocks], 0
        before: tuple[_Column | None, _Column | None] = None, None
        for number in sorted(points):
            times, values = columns = self._columns(number, *points[number])
            count = [len(times.numbers)]
            if may_share and times == before[0] and times.coding != _PLUS_VALUES:
                times, count = _Column(_AS_BEFORE, []), []
            if values.numbers and values == before[1]:
                values = _Column(_AS_BEFORE, [])
            head = ((number - following) * _CODINGS + times.coding) * _CODINGS + values.coding
            numbers += [head, *count, *times.numbers, *values.numbers]
            before, following = columns, number + 1
        payload = _varints(numbers)
        self._blocks += 1
        self._bytes += len(payload)
        return payload

    def _columns(self, number: int, times: Floats, values: Floats) -> tuple[_Column, _Column]:
        timed_finely, _, waits = self._differences((number, True), times)
        fractional, amounts, changes = self._differences((number, False), values)
        if fractional or any(changes):
            coding, stored = _in_largest_unit(changes, fractional)
            value_column = _Column(coding, _zigzag(stored))
        else:
            value_column = _Column(_UNCHANGED, [])
        # A step ends its own duration after the step before.
        if timed_finely and fractional and 2 * abs(waits[-1] - amounts[-1]) < waits[-1]:
            errors = [wait - amount for wait, amount in zip(waits, amounts, strict=True)]
            return _Column(_PLUS_VALUES, _zigzag(errors)), value_column
        coding, stored = _in_largest_unit(waits, timed_finely)
        return _Column(coding, [wait % 2**64 for wait in stored]), value_column

    def _differences(
        self, key: tuple[int, bool], column: Floats
    ) -> tuple[bool, list[int], list[int]]:
        """Return whether a column is stored in millionths, its integers, and their differences."""
        was_fractional, last = self._last.get(key, (key[1], 0))
        numbers: list[float] = column.tolist()
        fractional = was_fractional or not all(map(float.is_integer, numbers))
        fractional = fractional and max(map(abs, numbers)) < LARGEST_WITH_DECIMALS
        scale = _SCALE if fractional else 1
        integers = [round(number * scale) for number in numbers]
        self._last[key] = fractional, integers[-1]
        start = last if fractional == was_fractional else 0
        return fractional, integers, [b - a for a, b in pairwise([start, *integers])]


class Unpacker:
    """Decodes blocks of points, of any format. They must be added in the order of the file."""

    def __init__(self) -> None:
        self._payloads: list[bytes] = []
        self._given = 0  # payloads whose points have been taken, kept as their chain goes on
        self._place = 0  # of the block that would continue the chain
        self._old_runs: dict[int, list[msgspec.Raw]] = defaultdict(list)
        self.waiting_bytes = 0

    def break_chain(self) -> None:
        self._place = 0

    def add(self, block: Block) -> bool:
        """Queue a block for decoding. Return False if it builds on a lost block."""
        expected, self._place = self._place, 0
        payload = block.payload()
        if block.kind == Kind.POINTS:
            for number, run in split_points(payload).items():
                self._old_runs[number].append(run)
        elif not payload or payload[0] > 0x7F or payload[-1] > 0x7F:
            raise CorruptError("a number is cut short")
        elif payload[0] in (0, expected):
            self._payloads.append(payload)
            self._place = payload[0] + 1
        else:
            return False
        self.waiting_bytes += len(payload)
        return True

    def take(self) -> dict[int, Points]:
        """Return the points added since the last call, by the series' number."""
        payloads, given, old_runs = self._payloads, self._given, self._old_runs
        self._payloads, self._given = payloads[len(payloads) - self._place :], self._place
        self._old_runs, self.waiting_bytes = defaultdict(list), 0
        points = _unpack(payloads, given) if len(payloads) > given else {}
        for number, runs in old_runs.items():
            newer = [points[number]] if number in points else []
            points[number] = join_points([unpack_runs(runs), *newer])
        return points


def _read_varints(payloads: list[bytes]) -> tuple[Integers, list[int]]:
    """Decode variable-length integers, and count them up to the end of each payload."""
    data = np.frombuffer(b"".join(payloads), np.uint8)
    ends = np.flatnonzero(data < 0x80)
    lengths = np.diff(ends, prepend=-1)
    if lengths.max() > 10:
        raise CorruptError("a number is out of range")
    numbers = data[ends].astype(np.int64)
    for back in range(1, lengths.max()):
        longer = np.flatnonzero(lengths > back)
        numbers[longer] = numbers[longer] << 7 | data[ends[longer] - back] & 0x7F
    return numbers, ends.searchsorted(np.cumsum([len(each) for each in payloads])).tolist()


def _runs(stored: Integers, ends: list[int]) -> list[tuple[int, ...]]:
    """Return a tuple that describes each run of points in the decoded blocks.

    It has the series, block, chain and count, then the coding and position of the times and of the
    values.
    """
    runs: list[tuple[int, ...]] = []
    numbers, chain = stored.data, 0
    for block, (at, end) in enumerate(pairwise([0, *ends])):
        chain += 0 if numbers[at] else 1
        at, series, count, total = at + 1, -1, 0, 0
        times = values = _UNCHANGED, 0
        while at < end:
            rest, value_coding = divmod(numbers[at], _CODINGS)
            skipped, time_coding = divmod(rest, _CODINGS)
            at, series = at + 1, series + 1 + skipped
            if time_coding != _AS_BEFORE:
                count, times = numbers[at] if at < end else 0, (time_coding, at + 1)
                at += 1 + count
            if value_coding != _AS_BEFORE:
                values = value_coding, at
                at += count * (value_coding != _UNCHANGED)
            if count < 1 or at > end or skipped < 0 or series >= 2**31:
                raise CorruptError("a run of points is out of shape")
            total += count
            runs.append((series, block, chain, count, *times, *values))
        if total > max(MOST_SHARING_POINTS, end):
            raise CorruptError("a block holds too many points")
    return runs


def _unpack(payloads: list[bytes], given: int) -> dict[int, Points]:
    """Decode the points in all but the first `given` payloads, by the series' number.

    The runs are many and short, so NumPy decodes them all at once.
    """
    stored, ends = _read_varints(payloads)
    runs = np.array(_runs(stored, ends), np.int64).reshape(-1, 8)
    runs = runs[runs[:, 0].argsort(kind="stable")]
    if not len(runs):
        return {}
    series, block, chain, count, time_coding, time_at, value_coding, value_at = runs.T
    starts, places = count.cumsum() - count, np.arange(count.sum())
    begins_chain = (np.diff(series, prepend=-1) != 0) | (np.diff(chain, prepend=-1) != 0)

    def read(at: Integers) -> Integers:
        found: Integers = stored.take(places + (at - starts).repeat(count), mode="clip")
        return found

    def add_up(differences: Integers, coding: Integers) -> Integers:
        from_zero = starts[begins_chain | (np.diff(_DIVISORS[coding], prepend=0) != 0)]
        sums: Integers = differences.cumsum()
        offsets = sums[from_zero] - differences[from_zero]
        sums -= offsets.repeat(np.diff(from_zero, append=len(sums)))
        return sums

    def signed(numbers: Integers) -> Integers:
        return numbers >> 1 ^ -(numbers & 1)

    amounts = add_up(signed(read(value_at)) * _UNITS[value_coding].repeat(count), value_coding)
    waits, is_error = read(time_at), (time_coding == _PLUS_VALUES).repeat(count)
    waits = np.where(is_error, signed(waits) + amounts, waits * _UNITS[time_coding].repeat(count))
    times = add_up(waits, time_coding) / _DIVISORS[time_coding].repeat(count)
    values = amounts / _DIVISORS[value_coding].repeat(count)

    new = block >= given
    found, first = np.unique(series[new], return_index=True)
    last = series.searchsorted(found, "right") - 1
    spans = zip(found.tolist(), starts[new][first], starts[last] + count[last], strict=True)
    return {number: (times[begin:end], values[begin:end]) for number, begin, end in spans}
