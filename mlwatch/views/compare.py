"""Two recordings side by side."""

from __future__ import annotations

from dataclasses import replace

import msgspec

from mlwatch.diagnosis import diagnose
from mlwatch.diagnosis.pace import evened_step
from mlwatch.recording import Recording, names
from mlwatch.recording.gpus import gpu_series, gpus_of
from mlwatch.recording.naming import job_name
from mlwatch.recording.records import PHASES
from mlwatch.units import UNKNOWN, Unit, format_figure
from mlwatch.views.axis import Axis, Span, Viewport, whole_run
from mlwatch.views.lines import Columns, Line
from mlwatch.views.ranges import Growth, growth_of, phase_shares, step_times
from mlwatch.views.timeline import OVERVIEW_COLUMNS, Frame
from mlwatch.views.tracks import Track
from mlwatch.views.verdict import verdict_of

HEADINGS = ("Figure", "A", "B", "Change", "Ratio")


class Side(msgspec.Struct, frozen=True, kw_only=True):
    file: str | None
    job: str
    verdict: str
    alarms: list[str]


class Difference(msgspec.Struct, frozen=True, kw_only=True):
    """`change` is B less A, and `ratio` is B over A."""

    name: str
    label: str
    unit: Unit
    a: float | None
    b: float | None
    change: float | None
    ratio: float | None

    def cells(self) -> tuple[str, ...]:
        return (
            self.label,
            format_figure(self.a, self.unit),
            format_figure(self.b, self.unit),
            format_figure(self.change, self.unit, signed=True),
            UNKNOWN if self.ratio is None else f"{self.ratio:.2f}×",
        )


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    a: Side
    b: Side
    figures: list[Difference]

    def known(self) -> list[Difference]:
        """The typical step is left out where it is the median on both sides."""
        pairs = {figure.name: (figure.a, figure.b) for figure in self.figures}
        if pairs["step_s"] == pairs["step_median_s"]:
            pairs["step_s"] = None, None
        return [figure for figure in self.figures if pairs[figure.name] != (None, None)]


def compare(a: Recording, b: Recording) -> Comparison:
    differences = []
    for (name, label, unit, old), (*_, new) in zip(_figures(a), _figures(b), strict=True):
        change = ratio = None
        if old is not None and new is not None:
            change, ratio = new - old, new / old if old > 0 and new >= 0 else None
        differences.append(
            Difference(name=name, label=label, unit=unit, a=old, b=new, change=change, ratio=ratio)
        )
    return Comparison(a=_side(a), b=_side(b), figures=differences)


def _side(recording: Recording) -> Side:
    diagnosis = diagnose(recording)
    return Side(
        file=str(recording.path) if recording.path else None,
        job=job_name(recording.main.header),
        verdict=verdict_of(recording, diagnosis).text,
        alarms=[finding.kind for finding in diagnosis.findings if finding.is_alarm],
    )


def _figures(recording: Recording) -> list[tuple[str, str, Unit, float | None]]:
    recording = recording.main
    span = Span(0.0, recording.duration_s)
    steps = recording.series(names.STEP)
    times = step_times(steps, span)
    percentiles = times.percentiles if times else {}
    phases = phase_shares(recording, span)
    host = [growth_of(recording, span, "", names.RSS, "bytes", names.RSS_PEAK)]
    gpus = [growth_of(recording, span, "", name, "bytes") for name in _gpu_names(recording)]
    return [
        ("steps", "Steps", "count", len(steps) or None),
        ("duration_s", "Duration", "seconds", recording.duration_s),
        ("step_s", "Step time, typical", "seconds", evened_step(recording) or percentiles.get(50)),
        ("step_median_s", "Step time, median", "seconds", percentiles.get(50)),
        ("step_p90_s", "Step time, 90th percentile", "seconds", percentiles.get(90)),
        ("step_p99_s", "Step time, 99th percentile", "seconds", percentiles.get(99)),
        ("rss_start", "RSS at the start", "bytes", _total(host, "first")),
        ("rss_end", "RSS at the end", "bytes", _total(host, "last")),
        ("rss_peak", "RSS, peak", "bytes", _total(host, "peak")),
        ("rss_per_step", "RSS growth per step", "bytes", _total(host, "per_step")),
        ("gpu_peak", "GPU memory, peak", "bytes", _total(gpus, "peak")),
        ("gpu_per_step", "GPU growth per step", "bytes", _total(gpus, "per_step")),
        *(
            (f"{phase}_percent", f"Time in {phase}", "percent", share and 100 * share)
            for phase, share in ((phase, phases.get(phase)) for phase in PHASES)
        ),
    ]


def _total(growths: list[Growth | None], field: str) -> float | None:
    known = [value for growth in growths if (value := getattr(growth, field, None)) is not None]
    return float(sum(known)) if known else None


def _gpu_names(recording: Recording) -> list[str]:
    return [gpu_series(recording, gpu) for gpu in gpus_of(recording)]


def overlay_frame(a: Recording, b: Recording, viewport: Viewport) -> Frame:
    """Both recordings in each track. One without steps puts both on the time axis."""
    a, b = a.main, b.main
    axis: Axis = viewport.axis if all(len(r.series(names.STEP)) for r in (a, b)) else "time"
    longer = max(a, b, key=lambda recording: whole_run(recording, axis).end)
    whole = whole_run(longer, axis)
    span = replace(viewport, axis=axis).resolve(longer, whole)

    def both(within: Span, count: int, series: list[tuple[str, str]]) -> list[tuple[Line, ...]]:
        first, second = (Columns(recording, within, count) for recording in (a, b))
        return [
            (first.line(in_a, "A", "first"), second.line(in_b, "B", "second", dashed=True))
            for in_a, in_b in series
        ]

    shown: list[tuple[str, Unit, tuple[str, str]]] = [("RSS", "bytes", (names.RSS, names.RSS))]
    gpus = _gpu_names(a), _gpu_names(b)
    for index in range(max(map(len, gpus))):
        in_a, in_b = (found[index] if index < len(found) else "" for found in gpus)
        shown.append((f"GPU {index} memory", "bytes", (in_a, in_b)))
    if any(len(recording.series(names.STEP)) for recording in (a, b)):
        shown.append(("Step time", "seconds", (names.STEP, names.STEP)))
    pairs = [pair for *_, pair in shown]
    tracks = tuple(
        Track(title, title, unit, lines)
        for (title, unit, _), lines in zip(shown, both(span, viewport.columns, pairs), strict=True)
    )
    overview = both(whole, OVERVIEW_COLUMNS, pairs[:1])[0]
    selection = viewport.selection
    on_axis = selection if selection and selection.axis == axis else None
    return Frame(span, whole, tracks, overview, selection=on_axis)
