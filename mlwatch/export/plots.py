"""The data behind the HTML report's plots, which is of bounded size however long the run."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec
import numpy as np

from mlwatch.export.selection import Selection, unit_of
from mlwatch.recording import names
from mlwatch.recording.columns import Floats, join_points
from mlwatch.recording.records import Gpu

MOST_POINTS = 12_000
BUCKETS = 4000
LEAST_GAP_S = 1.0

Wanted = tuple[str, str, str]  # series, label, and the stylesheet's name for a colour


class Line(msgspec.Struct):
    """With `low` and `high`, each point is the mean of a bucket. Lines break before `gaps`."""

    label: str
    colour: str
    t: list[float]
    mean: list[float]
    low: list[float] | None
    high: list[float] | None
    count: list[float] | None
    gaps: list[int]


class Track(msgspec.Struct):
    title: str
    unit: str
    lines: list[Line]


def _layout(selection: Selection) -> Iterator[tuple[str, list[Wanted]]]:
    yield (
        "Host memory",
        [
            (names.RSS, "RSS", "blue"),
            (names.RSS_PEAK, "Peak RSS", "pale"),
            (names.HEAP_LIVE, "Live heap", "teal"),
            (names.CHILDREN, "Children", "olive"),
        ],
    )
    for key, gpu in {gpu.key: gpu for gpu in selection.recording.records(Gpu)}.items():
        yield (
            " ".join(filter(None, ["GPU", gpu.label, gpu.name])),
            [
                (names.gpu(key, "allocated"), "Allocated", "green"),
                (names.gpu(key, "reserved"), "Reserved", "pale"),
                (names.gpu(key, "process"), "Process", "olive"),
            ],
        )
    yield "Step time", [(names.STEP, "Step", "pink")]
    for name, title in names.COUNTS.items():
        yield title, [(name, "Count", "slate")]


def _short(numbers: Floats) -> list[float]:
    is_large = abs(numbers).max() > 1e6
    short: list[float] = numbers.round(0 if is_large else 6).tolist()
    return short


def _line(selection: Selection, name: str, label: str, colour: str) -> Line:
    series = selection.recording.series(name)
    if selection.counts[name] <= MOST_POINTS:
        t, mean = join_points(list(series.chunks(selection.earliest, selection.end)))
        high, spread = mean, None
    else:
        spread = series.buckets(selection.start, selection.end, BUCKETS, keep=False)
        t, mean, high = spread.t, spread.mean, spread.high
    silence = np.diff(t)
    usual = float(np.median(silence)) if len(silence) else 0.0
    if name == names.STEP:
        silence -= high[1:]  # a long step is no gap
    return Line(
        label,
        colour,
        t.round(6).tolist(),
        _short(mean),
        low=_short(spread.low) if spread else None,
        high=_short(spread.high) if spread else None,
        count=spread.count.tolist() if spread else None,
        gaps=(np.flatnonzero(silence > max(5 * usual, LEAST_GAP_S)) + 1).tolist(),
    )


def tracks(selection: Selection) -> list[Track]:
    """Series that are zero throughout, such as the tapes of a job with none, are left out."""
    layout, found = list(_layout(selection)), []
    for index, (title, wanted) in enumerate(layout):
        lines = [_line(selection, *line) for line in wanted if line[0] in selection.counts]
        if lines := [line for line in lines if any(line.high or line.mean)]:
            found.append(Track(title, unit_of(wanted[0][0]), lines))
        selection.advance((index + 1) / (len(layout) + 1))
    return found
