"""The loss, the learning rate and whatever else the job logs. Their names are the job's text."""

from __future__ import annotations

from typing import Literal, NamedTuple

from mlwatch.recording import Recording
from mlwatch.recording.names import LEARNING_RATE, LOSS, METRIC_PREFIX
from mlwatch.units import UNKNOWN, Unit, format_figure

# A metric is a bare number, of either sign and any size.
Scale = Unit | Literal["number"]
TITLES = {LOSS: "Loss", LEARNING_RATE: "Learning rate"}


class MetricRow(NamedTuple):
    series: str
    title: str
    latest: float
    lowest: float
    highest: float


def metrics_of(process: Recording) -> list[str]:
    """Their series: the loss, the learning rate, and then the others by name."""
    found = {name for name in process.names() if name.startswith(METRIC_PREFIX)}
    return [name for name in TITLES if name in found] + sorted(found - TITLES.keys())


def metric_title(series: str) -> str:
    return TITLES.get(series) or " ".join(series.removeprefix(METRIC_PREFIX).split())


def metric_rows(process: Recording) -> list[MetricRow]:
    rows = []
    for name in metrics_of(process):
        series = process.series(name)
        last, ever = series.last, series.buckets(0.0, process.duration_s + 1, 1)
        if last and len(ever):
            extremes = float(ever.low.min()), float(ever.high.max())
            rows.append(MetricRow(name, metric_title(name), last[1], *extremes))
    return rows


def format_value(value: float | None, scale: Scale, *, signed: bool = False) -> str:
    if scale != "number":
        return format_figure(value, scale, signed=signed)
    if value is None:
        return UNKNOWN
    text = f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    return f"+{text}" if signed and value > 0 else text
