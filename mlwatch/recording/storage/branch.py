"""Read one series' old points and summaries from the archive in the file."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from mlwatch.recording.storage.archive import FAN_OUT, Archive, Node
from mlwatch.recording.storage.columns import NO_POINTS, Floats, Points, within
from mlwatch.recording.storage.summary import Summary, sketch_of

# A range this short is read point by point, whatever the summaries could offer.
EXACT_LEAVES = 10

Visit: TypeAlias = tuple[Node, Summary, int]  # with the number of points before it


@dataclass(frozen=True)
class Branch:
    archive: Archive
    number: int
    roots: tuple[Node, ...]

    @cached_property
    def summaries(self) -> list[Summary]:
        return [node.series[self.number] for node in self.roots if self.number in node.series]

    @cached_property
    def count(self) -> int:
        return sum(part.count for part in self.summaries)

    def walk(
        self, look_closer: Callable[[Summary, int], bool], *, keep: bool = True
    ) -> Iterator[Visit]:
        """Yield nodes that cover the series once, in order, descending where `look_closer` says."""
        stack, before = list(reversed(self.roots)), 0
        while stack:
            node = stack.pop()
            if (part := node.series.get(self.number)) is None:
                continue
            if node.level and not part.lossless and look_closer(part, before):
                stack += reversed(self.archive.children(node, keep=keep))
            else:
                yield node, part, before
                before += part.count

    def chunks(self, start: float, end: float, *, keep: bool) -> Iterator[Points]:
        for node, part, _ in self.walk(lambda part, _: _meets(part, start, end), keep=keep):
            if _meets(part, start, end):
                yield within(self.archive.points(node, self.number, keep=keep), start, end)

    def is_short(self, start: float, end: float) -> bool:
        """Return whether every point of the range can be read from a few blocks."""
        leaves = 0.0
        for node in self.roots:
            part = node.series.get(self.number)
            if part and not part.lossless and _meets(part, start, end):
                first, last = part.first[0], part.last[0]
                share = (min(end, last) - max(start, first)) / (last - first) if last > first else 1
                leaves += FAN_OUT**node.level * share
        if leaves > 2 * EXACT_LEAVES:
            return False
        # Points may be spread unevenly, so the estimate is only trusted to say no.
        found = 0
        for _, part, _ in self.walk(lambda part, _: _meets(part, start, end)):
            found += _meets(part, start, end) and not part.lossless
            if found > EXACT_LEAVES:
                return False
        return True

    def cells(
        self, start: float, end: float, widest_s: float, *, keep: bool
    ) -> Iterator[Floats | Points]:
        """Yield the range's data as cells where they are narrow enough, or else as points."""

        def too_wide(part: Summary, _: int = 0) -> bool:
            return part.widest_s > widest_s and _meets(part, start, end)

        for node, part, _ in self.walk(too_wide, keep=keep):
            if too_wide(part):
                yield within(self.archive.points(node, self.number, keep=keep), start, end)
            elif _meets(part, start, end):
                body = self.archive.cells(node, self.number, keep=keep)
                yield body[0] if body else NO_POINTS

    def outline(
        self, low: float, high: float, detail: int, *, by_time: bool
    ) -> tuple[list[Floats], list[Floats]]:
        """Return `detail` or more times and indices to interpolate from `low` to `high`."""
        gap = (high - low) / detail

        def wanted(part: Summary, before: int) -> bool:
            if by_time:
                return _meets(part, low, high)
            return before <= high and before + part.count > low

        def too_sparse(part: Summary, before: int) -> bool:
            spacing = part.widest_s if by_time else part.count / part.cells
            return spacing > gap and wanted(part, before)

        times, indices = [], []
        for node, part, before in self.walk(too_sparse):
            if too_sparse(part, before):
                moments = self.archive.points(node, self.number)[0]
                times.append(moments)
                indices.append(np.arange(before, before + len(moments), dtype=float))
            elif wanted(part, before) and (body := self.archive.cells(node, self.number)):
                first, last, *_, count = body[0]
                ends = before + count.cumsum()
                times.append(np.array([first, last]).T.ravel())
                indices.append(np.array([ends - count, ends - 1]).T.ravel())
            else:
                times.append(np.array([part.first[0], part.last[0]]))
                indices.append(np.array([before, before + part.count - 1], float))
        return times, indices

    def count_until(self, t: float, *, inclusive: bool) -> int:
        def splits(part: Summary, _: int = 0) -> bool:
            return is_before(part.first[0]) and not is_before(part.last[0])

        def is_before(moment: float) -> bool:
            return moment <= t if inclusive else moment < t

        for node, part, before in self.walk(splits):
            if splits(part):
                times = self.archive.points(node, self.number)[0]
                return before + int(times.searchsorted(t, "right" if inclusive else "left"))
            if not is_before(part.first[0]):
                return before
        return self.count

    def at(self, t: float) -> float | None:
        value = None
        for node, part, _ in self.walk(lambda part, _: part.first[0] <= t < part.last[0]):
            if part.first[0] > t:
                break
            if part.last[0] <= t:
                value = part.last[1]
            elif len(values := within(self.archive.points(node, self.number), -np.inf, t)[1]):
                value = float(values[-1])
        return value

    def sketches(self, start: float, end: float) -> Iterator[tuple[int, Floats]]:
        def is_cut(part: Summary, _: int = 0) -> bool:
            return _meets(part, start, end) and (part.first[0] < start or part.last[0] > end)

        for node, part, _ in self.walk(is_cut):
            if is_cut(part):
                values = within(self.archive.points(node, self.number), start, end)[1]
                if len(values):
                    yield len(values), sketch_of(values)
            elif _meets(part, start, end) and (body := self.archive.cells(node, self.number)):
                yield part.count, body[1]


def _meets(part: Summary, start: float, end: float) -> bool:
    return part.first[0] <= end and part.last[0] >= start
