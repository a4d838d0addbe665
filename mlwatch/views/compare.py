"""Two recordings side by side."""

from __future__ import annotations

from dataclasses import replace

import msgspec

from mlwatch.diagnosis import diagnose
from mlwatch.diagnosis.pace import evened_step
from mlwatch.recording import Recording, Series, names
from mlwatch.recording.gpus import gpu_series, gpus_of
from mlwatch.recording.naming import job_name
from mlwatch.recording.records import PHASES
from mlwatch.units import UNKNOWN
from mlwatch.views import differences
from mlwatch.views.axis import Axis, Span, Viewport, whole_run
from mlwatch.views.lines import Columns, Line
from mlwatch.views.metrics import Scale, format_value, metric_title, metrics_of
from mlwatch.views.ranges import Growth, growth_of, phase_shares, step_times
from mlwatch.views.timeline import OVERVIEW_COLUMNS, Frame
from mlwatch.views.tracks import HOST, STEPS, Track, arranged
from mlwatch.views.verdict import verdict_of

HEADINGS = ("Figure", "A", "B", "Change", "Ratio")
END_SHARE = 20  # one batch's loss is noisy, so a twentieth of the points is averaged


class Side(msgspec.Struct, frozen=True, kw_only=True):
    file: str | None
    job: str
    verdict: str
    alarms: list[str]


class Difference(msgspec.Struct, frozen=True, kw_only=True):
    """One figure in both recordings. `change` is B minus A, and `ratio` is B divided by A."""

    name: str
    label: str
    unit: Scale
    a: float | None
    b: float | None
    change: float | None
    ratio: float | None

    def cells(self) -> tuple[str, ...]:
        return (
            self.label,
            format_value(self.a, self.unit),
            format_value(self.b, self.unit),
            format_value(self.change, self.unit, signed=True),
            UNKNOWN if self.ratio is None else f"{self.ratio:.2f}×",
        )


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    a: Side
    b: Side
    figures: list[Difference]
    command: list[differences.TextDifference] = []
    versions: list[differences.TextDifference] = []
    holders: list[differences.HolderDifference] = []
    hot_lines: list[differences.LineDifference] = []

    def known(self) -> list[Difference]:
        """Return the figures that either recording has, the loss first.

        The typical step is left out where it equals the median on both sides.
        """
        pairs = {figure.name: (figure.a, figure.b) for figure in self.figures}
        if pairs["step_s"] == pairs["step_median_s"]:
            pairs["step_s"] = None, None
        known = [figure for figure in self.figures if pairs[figure.name] != (None, None)]
        return sorted(known, key=lambda figure: not figure.name.startswith("loss"))


def compare(a: Recording, b: Recording) -> Comparison:
    figures = []
    for (name, label, unit, old), (*_, new) in zip(_figures(a), _figures(b), strict=True):
        change = ratio = None
        if old is not None and new is not None:
            change, ratio = new - old, new / old if old > 0 and new >= 0 else None
        figures.append(
            Difference(name=name, label=label, unit=unit, a=old, b=new, change=change, ratio=ratio)
        )
    return Comparison(
        a=_side(a),
        b=_side(b),
        figures=figures,
        command=differences.command_differences(a.main, b.main),
        versions=differences.version_differences(a.main, b.main),
        holders=differences.holder_differences(a.main, b.main),
        hot_lines=differences.line_differences(a.main, b.main),
    )


def _side(recording: Recording) -> Side:
    diagnosis = diagnose(recording)
    return Side(
        file=str(recording.path) if recording.path else None,
        job=job_name(recording.main.header),
        verdict=verdict_of(recording, diagnosis).text,
        alarms=[finding.kind for finding in diagnosis.findings if finding.is_alarm],
    )


def _figures(recording: Recording) -> list[tuple[str, str, Scale, float | None]]:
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
        *_losses(recording),
    ]


def _losses(process: Recording) -> list[tuple[str, str, Scale, float | None]]:
    loss = process.series(names.LOSS)
    start = end = lowest = None
    if count := len(loss):
        part = max(1, count // END_SHARE)
        start, end = (_mean(loss, first, first + part - 1) for first in (0, count - part))
        lowest = float(loss.buckets(0.0, process.duration_s + 1, 1).low.min())
    return [
        ("loss_start", "Loss at the start", "number", start),
        ("loss_end", "Loss at the end", "number", end),
        ("loss_lowest", "Loss, lowest", "number", lowest),
    ]


def _mean(series: Series, first: int, last: int) -> float | None:
    chunks = [values for _, values in series.chunks(series.time_of(first), series.time_of(last))]
    count = sum(map(len, chunks))
    return float(sum(values.sum() for values in chunks)) / count if count else None


def _total(growths: list[Growth | None], field: str) -> float | None:
    known = [value for growth in growths if (value := getattr(growth, field, None)) is not None]
    return float(sum(known)) if known else None


def _gpu_names(recording: Recording) -> list[str]:
    return [gpu_series(recording, gpu) for gpu in gpus_of(recording)]


def overlay_frame(a: Recording, b: Recording, viewport: Viewport) -> Frame:
    """Build a frame with both recordings in each track.

    If either has no steps, both go on the time axis.
    """
    a, b = a.main, b.main
    axis: Axis = viewport.axis if all(len(r.series(names.STEP)) for r in (a, b)) else "time"
    longer = max(a, b, key=lambda recording: whole_run(recording, axis).end)
    whole = whole_run(longer, axis)
    span = replace(viewport, axis=axis).resolve(longer, whole)

    series = {HOST: (names.RSS, names.RSS)}
    every = [Track(HOST, "RSS", "bytes")]
    gpus = _gpu_names(a), _gpu_names(b)
    for index in range(max(map(len, gpus))):
        in_a, in_b = (found[index] if index < len(found) else "" for found in gpus)
        every.append(Track(f"gpu {index}", f"GPU {index} memory", "bytes"))
        series[every[-1].key] = in_a, in_b
    if any(len(recording.series(names.STEP)) for recording in (a, b)):
        every.append(Track(STEPS, "Step time", "seconds"))
        series[STEPS] = names.STEP, names.STEP
    for name in dict.fromkeys(metrics_of(a) + metrics_of(b)):
        every.append(Track(name, metric_title(name), "number", is_optional=name != names.LOSS))
        series[name] = name, name

    def both(within: Span, count: int, key: str) -> tuple[Line, Line]:
        first, second = (Columns(recording, within, count) for recording in (a, b))
        in_a, in_b = series[key]
        return first.line(in_a, "A", "first"), second.line(in_b, "B", "second", dashed=True)

    shown, choices = arranged(every, viewport.arrangement)
    tracks = tuple(replace(each, lines=both(span, viewport.columns, each.key)) for each in shown)
    overview = both(whole, OVERVIEW_COLUMNS, HOST)
    selection = viewport.selection
    on_axis = selection if selection and selection.axis == axis else None
    return Frame(span, whole, tracks, overview, selection=on_axis, choices=choices)
