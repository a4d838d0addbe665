"""Everything that one picture of the timeline shows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from mlwatch.analysis.axis import Axis, Span, Viewport, convert, position, whole_run
from mlwatch.analysis.gpus import gpu_series, gpus_of, load_at, why_no_gpu, why_unavailable
from mlwatch.analysis.lines import Columns, Line, Track
from mlwatch.analysis.status import remedy_title, why_no_steps
from mlwatch.diagnosis import Finding
from mlwatch.diagnosis.pace import evened_step
from mlwatch.diagnosis.ranks import part_of
from mlwatch.recording import Recording, names
from mlwatch.recording.naming import part_name
from mlwatch.recording.records import Clock, End, Gpu, Note, RemedyEvent
from mlwatch.units import format_seconds

OVERVIEW_COLUMNS = 240
MOST_MARKS = 200
PACE_S = 30.0
COUNT_WOBBLE = 2  # the tapes of the step that is under way come and go
GPU_LINES: tuple[tuple[names.GpuFigure, str, str], ...] = (
    ("process", "process", "gpu"),
    ("reserved", "reserved", "muted"),
    ("allocated", "allocated", "rss"),
    ("peak", "peak so far", "rss"),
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


def timeline_frame(
    job: Recording, findings: Sequence[Finding], viewport: Viewport, shown: Recording | None = None
) -> Frame:
    """Of `shown`, one of the job's processes, with any other ranks in grey behind it."""
    recording = shown or job.main
    others = [] if recording.is_program else [p for p in job.ranks() if p is not recording]
    if len(job.processes()) > 1:
        findings = [
            f for f in findings if part_of(job, f) is recording or recording.rank in f.ranks
        ]
    if not len(recording.series(names.STEP)):
        viewport = replace(viewport, axis="time")
    axis = viewport.axis
    whole = whole_run(recording, axis)
    span = viewport.resolve(recording, whole)
    columns = Columns(recording, span, viewport.columns)
    tracks = (_host(columns), *_gpus(columns), _steps(columns), *_counts(columns))
    return Frame(
        span=span,
        whole=whole,
        tracks=tuple(_with_ranks(track, columns, others) for track in tracks),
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


def _with_ranks(track: Track, columns: Columns, others: list[Recording]) -> Track:
    if not others or not track.lines:
        return track
    gpus, name = gpus_of(columns.recording), names.RSS if track.key == "host" else names.STEP
    if track.key in ("host", "steps"):
        series = [part.series(name) for part in others]
    elif gpus and track.key == gpus[0].key:
        name = "gpu"
        series = [p.series(gpu_series(p, gpu)) for p in others for gpu in gpus_of(p)[:1]]
    else:
        return track
    label = part_name(others[0]) if len(others) == 1 else f"{len(others)} other ranks"
    title = f"{track.title}, {part_name(columns.recording)}"
    return replace(track, title=title, lines=(*track.lines, *columns.beside(series, name, label)))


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
                lines.append(columns.line(name, label, hue, dashed=figure in ("reserved", "peak")))
        used = names.gpu(gpu.key, "used")
        if not lines and len(recording.series(used)):
            lines.append(columns.line(used, "all processes", "gpu"))
        title = " ".join(filter(None, ("GPU memory", gpu.label, gpu.name)))
        absent = why_unavailable(gpu) or "No readings yet."
        yield Track(gpu.key, title, "bytes", tuple(lines), "" if lines else absent)
        yield _gpu_load(columns, gpu)


def _gpu_load(columns: Columns, gpu: Gpu) -> Track:
    """The note gives the other figures as they were at the right edge."""
    recording, busy = columns.recording, names.gpu(gpu.key, "utilisation")
    lines = (columns.line(busy, "busy", "gpu"),) if len(recording.series(busy)) else ()
    said = load_at(recording, gpu, columns.end_s).describe(utilisation=False)
    note = " · ".join(filter(None, (said, "" if lines else why_unavailable(gpu))))
    title = " ".join(filter(None, ("GPU load", gpu.label)))
    return Track(
        busy, title, "percent", lines, note or ("" if lines else "No readings."), weight=0.5
    )


def _steps(columns: Columns) -> Track:
    recording = columns.recording
    if not len(recording.series(names.STEP)):
        return Track("steps", "Step time", "seconds", note=why_no_steps(recording))
    clock = recording.latest(Clock)
    line = columns.line(names.STEP, clock.name if clock else "step", "step")
    pace = evened_step(recording, columns.end_s - PACE_S, columns.end_s)
    note = f"{format_seconds(pace)} on average" if pace else ""
    return Track("steps", "Step time", "seconds", (line,), note)


def _counts(columns: Columns) -> Iterator[Track]:
    recording = columns.recording
    for name, title in names.COUNTS.items():
        series = recording.series(name)
        ever = series.buckets(0.0, recording.duration_s, 1) if len(series) else None
        # A count that has hardly moved says nothing, and room is short.
        if ever and ever.high.max() - ever.low.min() > COUNT_WOBBLE:
            # A census stops counting a long history early, to keep its pause short.
            line = columns.line(name, "at least" if name == names.AUTOGRAD_NODES else "", "count")
            yield Track(name, title, "count", (line,), weight=0.7)
