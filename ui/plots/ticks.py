"""Round numbers for the axes."""

from __future__ import annotations

import math

from mlwatch.units import GIB, KIB, MIB, TIB, Unit, format_clock
from mlwatch.views.axis import Span
from mlwatch.views.metrics import Scale

Ticks = list[tuple[float, str]]
CLOCK_SPACINGS = (15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400)
HUGE = 1e300  # beyond it, a range would overflow
SCALES: dict[Unit, tuple[tuple[float, str], ...]] = {
    "bytes": ((TIB, " TiB"), (GIB, " GiB"), (MIB, " MiB"), (KIB, " KiB"), (1, " B")),
    "seconds": ((1, " s"), (1e-3, " ms"), (1e-6, " µs")),
    "count": ((1e6, "M"), (1e3, "k"), (1, "")),
    "percent": ((1, "%"),),
}


def _round_up(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least * 0.999)


def _multiples(start: float, end: float, spacing: float) -> list[float]:
    return [n * spacing for n in range(math.ceil(start / spacing), math.floor(end / spacing) + 1)]


def position_ticks(span: Span, most: int) -> Ticks:
    least = span.width / max(most, 1)
    spacing = _round_up(least)
    if span.axis == "step":
        return [(x, f"{x:,.0f}") for x in _multiples(span.start, span.end, max(spacing, 1))]
    if least > CLOCK_SPACINGS[-1]:
        spacing = CLOCK_SPACINGS[-1] * _round_up(least / CLOCK_SPACINGS[-1])
    elif least > 10:
        spacing = next(choice for choice in CLOCK_SPACINGS if choice >= least)
    return [(x, format_clock(x, spacing)) for x in _multiples(span.start, span.end, spacing)]


def _number_scale(low: float, high: float, most: int) -> tuple[float, float, Ticks]:
    """Return the range and ticks for a metric, which may be negative, tiny or huge."""
    low, high = (min(max(value, -HUGE), HUGE) for value in (low, high))
    largest = max(abs(low), abs(high))
    extent = max(high - low, largest * 0.01) if largest > 1 / HUGE else 1.0
    middle, spacing = (low + high) / 2, _round_up(extent / max(most, 2))
    notch = spacing / 2
    bottom = math.floor((middle - extent * 0.51) / notch) * notch
    bottom = max(bottom, 0.0) if low >= 0 else bottom
    top = math.ceil((middle + extent * 0.51) / notch) * notch
    values = _multiples(bottom - notch / 100, top + notch / 100, spacing)
    return bottom, top, [(value, _short_number(value)) for value in values]


def logarithmic_scale(low: float, high: float, most: int) -> tuple[float, float, Ticks]:
    """Return the range and ticks of a logarithmic axis, for positive values.

    The range and the ticks' positions are given as exponents of ten.
    """
    low, high = (min(max(value, 1 / HUGE), HUGE) for value in (low, high))
    start, end, most = math.log10(low), math.log10(high), max(most, 2)
    notch = min(_round_up(max(end - start, 0.005) / 20), 0.5)
    bottom, top = (math.floor(start / notch) - 0.5) * notch, (math.ceil(end / notch) + 0.5) * notch
    least_gap = (top - bottom) / (most + 1)
    powers = _multiples(bottom - 1, top, math.ceil(least_gap))
    # The roundest first, and then whichever have room between them.
    values = [factor * 10.0**power for factor in (1, 2, 5) for power in powers]
    if end - start < 1:
        values += [v for count in (2, 2 * most) for v, _ in _number_scale(low, high, count)[2]]
    ticks: Ticks = []
    for value in (each for each in values if each > 0):
        place = math.log10(value)
        if bottom <= place <= top and all(abs(place - other) >= least_gap for other, _ in ticks):
            ticks.append((place, _short_number(value)))
    return bottom, top, sorted(ticks)


def _short_number(value: float) -> str:
    if not value or 1e-3 <= abs(value) < 1e6:
        return f"{value:.6g}"
    digits, _, power = f"{value:.4e}".partition("e")
    return f"{float(digits):g}e{int(power)}"


def value_scale(low: float, high: float, unit: Scale, most: int) -> tuple[float, float, Ticks]:
    """Return a seldom-changing axis range that holds the values, and up to about `most` ticks."""
    if unit == "number":
        return _number_scale(low, high, most)
    size, suffix = next((scale for scale in SCALES[unit] if high >= scale[0]), SCALES[unit][-1])
    # Without a least range, a wobble of a few bytes would look like a leak.
    extent = max(high - low, high * 0.05) or size
    middle = (low + high) / 2
    bottom = max(0.0, middle - extent / 2)
    spacing = _round_up(extent / size / max(most, 2))
    if unit != "seconds":
        spacing = max(spacing, 1 / size)
    notch = spacing * size / 2
    top = math.ceil((bottom + extent * 1.02) / notch) * notch
    bottom = math.floor(max(0.0, bottom - extent * 0.02) / notch) * notch
    decimals = max(0, -math.floor(math.log10(spacing) + 1e-9))
    values = _multiples(bottom / size - 1e-9, top / size + 1e-9, spacing)
    return bottom, top, [(v * size, f"{v:,.{decimals}f}{suffix}" if v else "0") for v in values]
