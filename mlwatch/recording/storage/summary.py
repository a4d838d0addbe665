"""Summaries of a stretch of one series: cells for zooming, and a sketch for quantiles."""

from __future__ import annotations

import msgspec
import numpy as np

from mlwatch.recording.storage.blocks import CorruptError
from mlwatch.recording.storage.columns import Column, Floats, Points, pack_column, unpack_columns

CELLS = 128
# Cells are an array with one column each, and these rows.
FIRST, LAST, LOW, HIGH, TOTAL, COUNT = range(6)
# A sketch is the values at these ranks, which crowd together in the tails.
RANKS = (1 - np.cos(np.linspace(0, np.pi, 33))) / 2


class Summary(msgspec.Struct, frozen=True, array_like=True):
    """A summary of a stretch of one series.

    `body` holds the cells and the sketch, and is unpacked only when a query needs them.
    """

    count: int
    first: tuple[float, float]
    last: tuple[float, float]
    cells: int
    widest_s: float
    body: msgspec.Raw

    @property
    def lossless(self) -> bool:
        return self.cells == self.count


_body = msgspec.msgpack.Decoder(list[Column])


def cells_of(points: Points) -> Floats:
    times, values = points
    return np.array([times, times, values, values, values, np.ones(len(times))])


def group_starts(times: Floats, start: float, end: float, count: int) -> np.ndarray:
    """Return the index in `times` at which each of `count` equal spans begins, if not empty."""
    edges = np.empty(count + 1, np.intp)
    edges[0], edges[-1] = 0, len(times)
    edges[1:-1] = times.searchsorted(start + np.arange(1, count) * (max(end - start, 1e-9) / count))
    starts: np.ndarray = edges[:-1][edges[:-1] < edges[1:]]
    return starts


def _coarsen(cells: Floats) -> Floats:
    # A cell of one point takes two columns rather than six.
    if cells.shape[1] <= CELLS or cells[COUNT].sum() == cells.shape[1] <= 3 * CELLS:
        return cells
    starts = group_starts(cells[FIRST], cells[FIRST, 0], cells[LAST, -1], CELLS)
    return np.array(
        [
            cells[FIRST, starts],
            np.maximum.reduceat(cells[LAST], starts),
            np.minimum.reduceat(cells[LOW], starts),
            np.maximum.reduceat(cells[HIGH], starts),
            *np.add.reduceat(cells[TOTAL:], starts, axis=1),
        ]
    )


def sketch_of(values: Floats) -> Floats:
    sketch: Floats = np.interp(RANKS * (len(values) - 1), np.arange(len(values)), np.sort(values))
    return sketch


def blend(sketches: list[tuple[int, Floats]], ranks: Floats) -> Floats:
    """Estimate quantiles of several stretches together, from the count and sketch of each."""
    knots = np.unique([sketch for _, sketch in sketches])
    # The point just below each knot keeps a run of equal values from being smeared downwards.
    grid = np.unique([knots, np.nextafter(knots, -np.inf)])
    below = np.sum([count * np.interp(grid, sketch, RANKS) for count, sketch in sketches], axis=0)
    blended: Floats = np.interp(ranks * below[-1], below, grid).clip(knots[0], knots[-1])
    return blended


def summarise(
    cells: Floats, sketch: Floats, first: tuple[float, float], last: tuple[float, float]
) -> Summary:
    cells = _coarsen(cells)
    count, widths = int(cells[COUNT].sum()), cells[LAST] - cells[FIRST]
    columns = [cells[FIRST], cells[LOW]]
    if count > len(widths):
        spread = cells[HIGH] - cells[LOW]
        above_low = cells[TOTAL] / cells[COUNT] - cells[LOW]
        if spread.max() > 1e4:  # sizes, whose means need not be finer than their noise
            grain = 2.0 ** np.floor(np.log2(max(np.quantile(spread, 0.25) / 64, 1)))
            above_low = np.minimum(np.rint(above_low / grain), spread // grain) * grain
        columns += [widths, spread, above_low, cells[COUNT], sketch]
    body = msgspec.Raw(msgspec.msgpack.encode([pack_column(column) for column in columns]))
    return Summary(count, first, last, len(widths), float(widths.max()), body)


def summarise_points(points: Points) -> Summary:
    times, values = points
    first, last = (float(times[0]), float(values[0])), (float(times[-1]), float(values[-1]))
    return summarise(cells_of(points), sketch_of(values), first, last)


def merge(summaries: list[Summary]) -> Summary:
    bodies = [unpack(summary) for summary in summaries]
    cells = np.concatenate([cells for cells, _ in bodies], axis=1)
    if all(summary.lossless for summary in summaries):
        return summarise_points((cells[FIRST], cells[LOW]))
    sketches = [(part.count, sketch) for part, (_, sketch) in zip(summaries, bodies, strict=True)]
    return summarise(cells, blend(sketches, RANKS), summaries[0].first, summaries[-1].last)


def unpack(summary: Summary) -> tuple[Floats, Floats]:
    """Decode a summary into its cells, for zooming, and its sketch, for quantiles."""
    columns = _body.decode(summary.body)
    expected = [summary.cells] * 2 if summary.lossless else [summary.cells] * 6 + [len(RANKS)]
    if [len(column.differences) for column in columns] != expected:
        raise CorruptError("a summary has the wrong shape")
    flat = unpack_columns(columns)
    if summary.lossless:
        times, values = flat.reshape(2, -1)
        return cells_of((times, values)), sketch_of(values)
    first, low, width, spread, above_low, count = flat[: -len(RANKS)].reshape(6, -1)
    if count.min() < 1:
        raise CorruptError("a summary has an empty cell")
    cells = np.array([first, first + width, low, low + spread, (low + above_low) * count, count])
    cells[[LAST, HIGH]] = cells[[LAST, HIGH]].round(6)
    return cells, flat[-len(RANKS) :].copy()
