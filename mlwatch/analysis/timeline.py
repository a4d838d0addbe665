"""Everything that one picture of the timeline shows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from mlwatch.analysis.axis import Axis, Span, Viewport, convert, position, whole_run
from mlwatch.analysis.lines import Columns, Line, Track
from mlwatch.analysis.status import gpus_of, remedy_title, why_no_gpu, why_no_steps
from mlwatch.diagnosis import Finding
from mlwatch.recording import Recording, names
from mlwatch.recording.records import Clock, End, Note, RemedyEvent

OVERVIEW_COLUMNS = 240
MOST_MARKS = 200
COUNT_WOBBLE = 2  # the tapes of the step that is under way come and go
GPU_LINES: tuple[tuple[names.GpuFigure, str, str], ...] = (
    ("process", "process", "gpu"),
    ("reserved", "reserved", "muted"),
    ("allocated", "allocated", "rss"),
)


@dataclass(frozen=True)
class Mark:
    x: float
    label: str
    kind: Literal["remedy", "note", "end"]


@dataclass(frozen=True)
class Shade:
    span: Span
    label: str
    severity: str


@dataclass(frozen=True)
class Frame:
    span: Span
    whole: Span
    tracks: tuple[Track, ...]
    overview: tuple[Line, ...] = ()
    marks: tuple[Mark, ...] = ()
    shades: tuple[Shade, ...] = ()
    selection: Span | None = None


FrameSource = Callable[[Viewport], Frame]


def timeline_frame(recording: Recording, findings: Sequence[Finding], viewport: Viewport) -> Frame:
    if not len(recording.series(names.STEP)):
        viewport = replace(viewport, axis="time")
    axis = viewport.axis
    whole = whole_run(recording, axis)
    span = viewport.resolve(recording, whole)
    columns = Columns(recording, span, viewport.columns)
    return Frame(
        span=span,
        whole=whole,
        tracks=(_host(columns), *_gpus(columns), _steps(columns), *_counts(columns)),
        overview=(Columns(recording, whole, OVERVIEW_COLUMNS).line(names.RSS, "RSS", "rss"),),
        marks=tuple(marks_of(recording, span)),
        shades=tuple(_shade(recording, finding, axis) for finding in findings),
        selection=viewport.selection and convert(recording, viewport.selection, axis),
    )


def marks_of(recording: Recording, span: Span) -> list[Mark]:
    times = convert(recording, span, "time")
    limits = times.start, times.end
    found = [
        Mark(event.t, f"{remedy_title(event.remedy)} {event.state}", "remedy")
        for event in recording.records(RemedyEvent, *limits)
        if event.state != "refused" and event.after is None
    ]
    found += [Mark(note.t, note.text, "note") for note in recording.records(Note, *limits)]
    found += [Mark(end.t, end.how, "end") for end in recording.records(End, *limits)]
    if len(found) > MOST_MARKS:  # a job may write a note on every step; remedies come first
        notes = [mark for mark in found if mark.kind == "note"]
        found = [mark for mark in found if mark.kind != "note"][-MOST_MARKS:]
        found += notes[:: len(notes) // MOST_MARKS + 1]
    return [replace(mark, x=position(recording, mark.x, span.axis)) for mark in found]


def _shade(recording: Recording, finding: Finding, axis: Axis) -> Shade:
    span = convert(recording, Span(finding.since_s, finding.until_s), axis)
    return Shade(span, f"{finding.severity}: {finding.kind}", finding.severity)


def _with_peaks(line: Line, peaks: Line) -> Line:
    """Raise each column to the highest value reached between its samples."""
    if not len(line.x) or not len(peaks.x):
        return line
    nearest = np.searchsorted((line.x[1:] + line.x[:-1]) / 2, peaks.x)
    high = line.high.copy()
    np.maximum.at(high, nearest, peaks.high)
    return replace(line, high=high)


def _host(columns: Columns) -> Track:
    rss = columns.line(names.RSS, "RSS", "rss")
    lines = [_with_peaks(rss, columns.line(names.RSS_PEAK, "peak", "rss"))]
    if len(columns.recording.series(names.CHILDREN)):
        children = columns.line(names.CHILDREN, "child processes", "children", dashed=True)
        if children.high.any():
            lines.append(children)
    return Track("host", "Host memory", "bytes", tuple(lines), weight=1.3)


def _gpus(columns: Columns) -> Iterator[Track]:
    recording = columns.recording
    gpus = gpus_of(recording)
    if not gpus:
        yield Track("gpu", "GPU memory", "bytes", note=why_no_gpu(recording))
    for gpu in gpus:
        lines = []
        for figure, label, hue in GPU_LINES:
            name = names.gpu(gpu.key, figure)
            if len(recording.series(name)):
                line = columns.line(name, label, hue, dashed=figure == "reserved")
                if figure == "allocated":
                    line = _with_peaks(line, columns.line(names.gpu(gpu.key, "peak"), label, hue))
                lines.append(line)
        used = names.gpu(gpu.key, "used")
        if not lines and len(recording.series(used)):
            lines.append(columns.line(used, "all processes", "gpu"))
        title = " ".join(filter(None, ("GPU memory", gpu.label, gpu.name)))
        yield Track(gpu.key, title, "bytes", tuple(lines), "" if lines else "No readings yet.")


def _steps(columns: Columns) -> Track:
    recording = columns.recording
    if not len(recording.series(names.STEP)):
        return Track("steps", "Step time", "seconds", note=why_no_steps(recording))
    clock = recording.latest(Clock)
    line = columns.line(names.STEP, clock.name if clock else "step", "step")
    return Track("steps", "Step time", "seconds", (line,))


def _counts(columns: Columns) -> Iterator[Track]:
    recording = columns.recording
    for name, title in names.COUNTS.items():
        series = recording.series(name)
        ever = series.buckets(0.0, recording.duration_s, 1) if len(series) else None
        # A count that has hardly moved says nothing, and room is short.
        if ever and ever.high.max() - ever.low.min() > COUNT_WOBBLE:
            yield Track(name, title, "count", (columns.line(name, "", "count"),), weight=0.7)
