"""List and format the loss, learning rate and other metrics, whose names come from the job."""

from __future__ import annotations

from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

from mlwatch.recording import Recording, Series
from mlwatch.recording.names import LEARNING_RATE, LOSS, METRIC_PREFIX
from mlwatch.units import UNKNOWN, Unit, format_figure

# A metric is a bare number, of either sign and any size.
Scale = Unit | Literal["number"]
TITLES = {LOSS: "Loss", LEARNING_RATE: "Learning rate"}
# How far each series has been read, and its extremes until then.
_known: WeakKeyDictionary[Series, tuple[float, float, float]] = WeakKeyDictionary()


class MetricRow(NamedTuple):
    series: str
    title: str
    latest: float
    lowest: float
    highest: float


def metrics_of(process: Recording) -> list[str]:
    """Return the metrics' series names: the loss, the learning rate, then the rest by name."""
    found = {name for name in process.names() if name.startswith(METRIC_PREFIX)}
    return [name for name in TITLES if name in found] + sorted(found - TITLES.keys())


def metric_title(series: str) -> str:
    return TITLES.get(series) or " ".join(series.removeprefix(METRIC_PREFIX).split())


def metric_rows(process: Recording) -> list[MetricRow]:
    rows = []
    for name in metrics_of(process):
        series = process.series(name)
        if last := series.last:
            rows.append(MetricRow(name, metric_title(name), last[1], *_extremes(series, *last)))
    return rows


def _extremes(series: Series, last_t: float, last: float) -> tuple[float, float]:
    """Return a series' lowest and highest values.

    Only new points are read, since a day of dozens of metrics has millions.
    """
    since, low, high = _known.get(series, (0.0, last, last))
    new = series.buckets(since, last_t + 1, 1)
    low, high = float(new.low.min(initial=low)), float(new.high.max(initial=high))
    _known[series] = last_t, low, high
    return low, high


def format_value(value: float | None, scale: Scale, *, signed: bool = False) -> str:
    if scale != "number":
        return format_figure(value, scale, signed=signed)
    if value is None:
        return UNKNOWN
    text = f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    return f"+{text}" if signed and value > 0 else text
