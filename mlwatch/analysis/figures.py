"""Figures with their units, as text."""

from __future__ import annotations

from typing import Literal

from mlwatch.units import format_bytes, format_seconds

Unit = Literal["bytes", "seconds", "count", "per second", "percent"]
UNKNOWN = "–"


def format_figure(value: float | None, unit: Unit, *, signed: bool = False) -> str:
    if value is None:
        return UNKNOWN
    if unit == "bytes":
        return format_bytes(value if abs(value) >= 0.5 else 0, signed=signed)
    sign = "+" if signed and value > 0 else ""
    if unit == "seconds":
        return sign + format_seconds(value)
    if unit == "percent":
        return f"{sign}{value:,.0f}%"
    whole = abs(value) >= 99.95 or (unit == "count" and value == round(value))
    return sign + (f"{value:,.0f}" if whole else f"{value:.3g}")
