"""The data behind the HTML report's plots, which is of bounded size however long the run."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import msgspec
import numpy as np

from mlwatch.analysis.gpus import gpu_series, gpus_of
from mlwatch.analysis.lines import least_gap_s
from mlwatch.diagnosis.ranks import part_of
from mlwatch.export.selection import Selection, unit_of
from mlwatch.recording import Recording, names
from mlwatch.recording.columns import Floats, join_points
from mlwatch.recording.naming import part_name, part_title

MOST_POINTS = 12_000
BUCKETS = 4000
RANK_COLOURS = ("blue", "pink", "olive", "green", "slate", "pale")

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


def _side_by_side(selection: Selection) -> Iterator[tuple[str, list[Wanted]]]:
    """Where there are more ranks than colours, those with a finding come first."""
    ranks, faulty = selection.recording.processes(), {finding.pid for finding in selection.findings}
    chosen = sorted(ranks, key=lambda part: part.header.pid not in faulty)[: len(RANK_COLOURS)]
    shown = [part for part in ranks if part in chosen]
    one, several = ("process", "processes") if selection.recording.programs() else ("rank", "ranks")
    which = f"by {one}" if shown == ranks else f"of {len(shown)} of the {len(ranks)} {several}"
    figures: dict[str, Callable[[Recording], str]] = {
        "RSS": lambda part: names.RSS,
        "GPU memory": lambda part: next((gpu_series(part, gpu) for gpu in gpus_of(part)), ""),
        "Step time": lambda part: names.STEP,
    }
    for title, series_of in figures.items() if len(ranks) > 1 else ():
        yield (
            f"{title} {which}",
            [
                (_in_whole(selection, part, series_of(part)), part_title(part), colour)
                for part, colour in zip(shown, RANK_COLOURS, strict=False)
            ],
        )


def _in_whole(selection: Selection, part: Recording, name: str) -> str:
    return name if part is selection.recording else names.of_member(part.header.pid, name)


def _layout(selection: Selection) -> Iterator[tuple[str, list[Wanted]]]:
    """Of several ranks, the one with the gravest finding is also shown in full."""
    yield from _side_by_side(selection)
    recording, findings = selection.recording, selection.findings
    part = part_of(recording, findings[0]) if findings else recording.main
    whose = f", {part_name(part)}" if recording.processes() else ""
    for title, wanted in _in_full(part):
        yield (
            title + whose,
            [(_in_whole(selection, part, name), label, hue) for name, label, hue in wanted],
        )


def _in_full(part: Recording) -> Iterator[tuple[str, list[Wanted]]]:
    yield (
        "Host memory",
        [
            (names.RSS, "RSS", "blue"),
            (names.RSS_PEAK, "Peak RSS", "pale"),
            (names.HEAP_LIVE, "Live heap", "teal"),
            (names.CHILDREN, "Children", "olive"),
        ],
    )
    for gpu in gpus_of(part):
        key, title = gpu.key, " ".join(filter(None, ["GPU", gpu.label, gpu.name]))
        yield (
            title,
            [
                (names.gpu(key, "allocated"), "Allocated", "green"),
                (names.gpu(key, "reserved"), "Reserved", "pale"),
                (names.gpu(key, "process"), "Process", "olive"),
            ],
        )
        for figure in ("utilisation", "power", "temperature"):
            yield f"{title}: {figure}", [(names.gpu(key, figure), figure.capitalize(), "green")]
    yield "Step time", [(names.STEP, "Step", "pink")]
    for name, title in names.COUNTS.items():
        yield title, [(name, "At least" if name == names.AUTOGRAD_NODES else "Count", "slate")]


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
    if names.split(name)[1] == names.STEP:
        silence -= high[1:]  # a long step is no gap
    return Line(
        label,
        colour,
        t.round(6).tolist(),
        _short(mean),
        low=_short(spread.low) if spread else None,
        high=_short(spread.high) if spread else None,
        count=spread.count.tolist() if spread else None,
        gaps=(np.flatnonzero(silence > max(5 * usual, least_gap_s(name))) + 1).tolist(),
    )


def tracks(selection: Selection) -> list[Track]:
    """Series that are zero throughout, such as the tapes of a job with none, are left out."""
    layout, found = list(_layout(selection)), []
    for index, (title, wanted) in enumerate(layout):
        wanted = [line for line in wanted if line[0] in selection.counts]
        lines = [_line(selection, *line) for line in wanted]
        if lines := [line for line in lines if any(line.high or line.mean)]:
            found.append(Track(title, unit_of(wanted[0][0]), lines))
        selection.advance((index + 1) / (len(layout) + 1))
    return found
