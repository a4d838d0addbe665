"""The data behind the HTML report's plots, which is of bounded size however long the run."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import msgspec
import numpy as np

from mlwatch.diagnosis.ranks import process_of
from mlwatch.export.selection import Selection
from mlwatch.recording import Recording, names
from mlwatch.recording.catalogue import STEP_TIME, Plotted
from mlwatch.recording.naming import process_name, process_title
from mlwatch.recording.storage.columns import Floats, join_points
from mlwatch.units import Unit
from mlwatch.views.lines import least_gap_s
from mlwatch.views.tracks import COMPARED, Curve, Track, tracks_of

MOST_POINTS = 12_000
BUCKETS = 4000
RANK_HUES = ("rss", "step", "children", "gpu", "count", "pale")


class PageLine(msgspec.Struct):
    """One line of a plot in the HTML report.

    With `low` and `high`, each point is the mean of a bucket. The line breaks before `gaps`.
    """

    label: str
    colour: str
    dashed: bool
    t: list[float]
    mean: list[float]
    low: list[float] | None
    high: list[float] | None
    count: list[float] | None
    gaps: list[int]


class PagePlot(msgspec.Struct):
    title: str
    unit: str
    lines: list[PageLine]


def _side_by_side(selection: Selection) -> Iterator[Track]:
    """Yield tracks that compare the job's processes.

    If there are more processes than colours, those with a finding are chosen first.
    """
    job, faulty = selection.recording, {finding.pid for finding in selection.findings}
    every = job.processes()
    chosen = sorted(every, key=lambda each: each.header.pid not in faulty)[: len(RANK_HUES)]
    shown = [each for each in every if each in chosen]
    one, several = ("process", "processes") if job.programs() else ("rank", "ranks")
    which = f"by {one}" if shown == every else f"of {len(shown)} of the {len(every)} {several}"
    for figure, series_of in COMPARED.items() if len(every) > 1 else ():
        curves = tuple(
            Curve(_in_job(job, each, series_of(each)), Plotted(figure, process_title(each), hue))
            for each, hue in zip(shown, RANK_HUES, strict=False)
        )
        unit: Unit = "seconds" if figure == STEP_TIME else "bytes"
        yield Track(figure, f"{figure} {which}", unit, curves=curves)


def _in_job(job: Recording, process: Recording, name: str) -> str:
    return name if process is job else names.of_member(process.header.pid, name)


def _tracks(selection: Selection) -> Iterator[Track]:
    """Yield the report's tracks: the processes side by side, then one of them in full.

    That one is the process with the gravest finding, or else the main one.
    """
    yield from _side_by_side(selection)
    job, findings = selection.recording, selection.findings
    process = process_of(job, findings[0]) if findings else job.main
    whose = f", {process_name(process)}" if job.processes() else ""
    for track in tracks_of(process, minor=True):
        curves = tuple(Curve(_in_job(job, process, name), style) for name, style in track.curves)
        yield replace(track, title=track.title + whose, curves=curves)


def _short(numbers: Floats) -> list[float]:
    largest = abs(numbers).max()
    if largest < 1e-3:  # such as a learning rate
        return [float(f"{number:.6g}") for number in numbers]
    short: list[float] = numbers.round(0 if largest > 1e6 else 6).tolist()
    return short


def _line(selection: Selection, name: str, style: Plotted) -> PageLine:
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
    return PageLine(
        style.legend,
        style.hue,
        style.dashed,
        t.round(6).tolist(),
        _short(mean),
        low=_short(spread.low) if spread else None,
        high=_short(spread.high) if spread else None,
        count=spread.count.tolist() if spread else None,
        gaps=(np.flatnonzero(silence > max(5 * usual, least_gap_s(name))) + 1).tolist(),
    )


def plots_of(selection: Selection) -> list[PagePlot]:
    """Return the report's plots, without series that are zero throughout, such as unused tapes."""
    tracks, plots = list(_tracks(selection)), []
    for index, track in enumerate(tracks):
        lines = [
            _line(selection, *each) for each in track.curves if each.series in selection.counts
        ]
        if lines := [line for line in lines if any(line.high or line.mean)]:
            plots.append(PagePlot(track.title, track.unit, lines))
        selection.advance((index + 1) / (len(tracks) + 1))
    return plots
