"""The statistics of a range of a recording."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from mlwatch.recording import Recording, Series, names
from mlwatch.recording.catalogue import PROCESS_SERIES
from mlwatch.recording.gpus import gpu_series, gpus_of
from mlwatch.recording.records import PHASES, Phase, Profile
from mlwatch.recording.series import Floats
from mlwatch.units import Unit
from mlwatch.views.axis import Span, convert
from mlwatch.views.tracks import matters

FIT_COLUMNS = 400
MOST_STEPS_READ = 200_000
SAMPLED_STRETCHES = 40
HISTOGRAM_BINS = 40
PERCENTILES = (50, 90, 99)


@dataclass(frozen=True)
class Growth:
    """How one series changed over a range.

    `change`, `per_step` and `per_hour` all come from one least-squares line through the range.
    """

    label: str
    unit: Unit
    first: float
    last: float
    peak: float
    change: float
    per_step: float | None
    per_hour: float | None


@dataclass(frozen=True)
class StepTimes:
    """The distribution of step times in a range.

    `sampled` means that the percentiles and the histogram come from stretches spread over the
    range.
    """

    percentiles: dict[int, float]
    longest: float
    edges: Floats
    counts: Floats
    sampled: bool


@dataclass(frozen=True)
class RangeStatistics:
    span: Span
    steps: int
    growth: list[Growth]
    step_times: StepTimes | None
    phases: dict[Phase, float]


def range_statistics(recording: Recording, span: Span) -> RangeStatistics:
    span = convert(recording, span, "time")
    measured: list[tuple[str, str, Unit, str | None]] = [
        ("RSS", names.RSS, "bytes", names.RSS_PEAK)
    ]
    for gpu in gpus_of(recording):
        label = gpu.label or gpu.name or "GPU"
        measured.append((label, gpu_series(recording, gpu), "bytes", None))
        allocated = names.gpu(gpu.key, "allocated")
        measured.append((f"{label} allocated", allocated, "bytes", names.gpu(gpu.key, "peak")))
    measured += [
        (entry.label, entry.name, entry.unit, None)
        for entry in PROCESS_SERIES
        if entry.plotted
        and (not entry.plotted.least_range or matters(recording, entry.name, entry.plotted))
        and not (entry.plotted.is_minor or entry.plotted.least_level)
        and entry.name not in (names.RSS, names.STEP)
    ]
    growth = [growth_of(recording, span, *entry) for entry in measured]
    return RangeStatistics(
        span=span,
        steps=recording.series(names.STEP).count(span.start, span.end),
        growth=[row for row in growth if row and row.peak],
        step_times=step_times(recording.series(names.STEP), span),
        phases=phase_shares(recording, span),
    )


def growth_of(
    recording: Recording, span: Span, label: str, name: str, unit: Unit, peaks: str | None = None
) -> Growth | None:
    series = recording.series(name)
    buckets = series.buckets(span.start, span.end, FIT_COLUMNS)
    if not len(buckets):
        return None
    peak = float(buckets.high.max())
    if peaks and len(between := recording.series(peaks).buckets(span.start, span.end, 1)):
        peak = max(peak, float(between.high.max()))
    first_t = series.time_of(series.count(end=float(np.nextafter(span.start, -np.inf))))
    first, last = series.at(first_t), series.at(span.end)
    if first is None or last is None:
        return None
    slope = _slope(buckets.t, buckets.mean)
    if slope is None:
        return Growth(label, unit, first, last, peak, last - first, None, None)
    last_t = series.time_of(series.count(end=span.end) - 1)
    steps = recording.series(names.STEP).count(float(np.nextafter(first_t, np.inf)), last_t)
    change = slope * (last_t - first_t)
    per_step = change / steps if steps > 1 else None
    return Growth(label, unit, first, last, peak, change, per_step, slope * 3600)


def _slope(x: Floats, y: Floats) -> float | None:
    if len(x) < 2 or x[0] == x[-1]:
        return None
    centred = x - x.mean()
    return float(np.sum(centred * (y - y[0])) / np.sum(centred**2)) if np.ptp(y) else 0.0


def step_times(steps: Series, span: Span) -> StepTimes | None:
    count = steps.count(span.start, span.end)
    if not count:
        return None
    stretches = [(span.start, span.end)]
    if sampled := count > MOST_STEPS_READ:
        length = MOST_STEPS_READ // SAMPLED_STRETCHES
        after = steps.count(end=span.end)
        firsts = np.linspace(after - count, after - length, SAMPLED_STRETCHES).astype(int).tolist()
        stretches = [(steps.time_of(i), steps.time_of(i + length - 1)) for i in firsts]
    values = np.concatenate([part for limits in stretches for _, part in steps.chunks(*limits)])
    longest = float(steps.buckets(span.start, span.end, 1).high.max())
    # Bins widen with the time, so that a few slow steps leave the rest readable.
    shortest = max(float(values.min()), 1e-7)
    edges = np.geomspace(shortest * 0.98, max(longest, shortest) * 1.02, HISTOGRAM_BINS + 1)
    shown = np.append(values, longest) if longest > values.max() else values
    counts = np.histogram(np.maximum(shown, shortest), edges)[0].astype(float)
    percentiles = dict(zip(PERCENTILES, np.percentile(values, PERCENTILES).tolist(), strict=True))
    return StepTimes(percentiles, longest, edges, counts, sampled)


def phase_shares(recording: Recording, span: Span) -> dict[Phase, float]:
    """The share of stack samples in each phase. Empty where none was taken."""
    samples: Counter[Phase] = Counter()
    for profile in recording.records(Profile, span.start, span.end):
        for row in profile.rows:
            samples[row.phase] += row.samples
    total = samples.total()
    return {phase: samples[phase] / total for phase in PHASES} if total else {}
