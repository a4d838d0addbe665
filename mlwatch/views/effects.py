"""What a remedy changed, figure by figure."""

from __future__ import annotations

from typing import NamedTuple

from mlwatch.recording.records import RemedyEvent
from mlwatch.units import Unit

MEASURED: tuple[tuple[str, str, Unit], ...] = (
    ("rss", "RSS", "bytes"),
    ("rss_peak", "RSS, peak", "bytes"),
    ("line_peak", "Peak of one line", "bytes"),
    ("gpu", "GPU memory", "bytes"),
    ("gpu_peak", "GPU memory, peak", "bytes"),
    ("gpu_reserved", "GPU memory, reserved", "bytes"),
    ("growth_per_step", "Growth per step", "bytes"),
    ("step_s", "Step time", "seconds"),
)


class Effect(NamedTuple):
    label: str
    unit: Unit
    before: float | None
    after: float | None
    change: float | None


def before_and_after(event: RemedyEvent | None) -> list[Effect]:
    if event is None or event.state != "applied":
        return []
    effects: list[Effect] = []
    for field, label, unit in MEASURED:
        before, after = getattr(event.before, field, None), getattr(event.after, field, None)
        no_spike = field == "line_peak" and not before and not after
        if (before, after) != (None, None) and not no_spike:
            change = None if before is None or after is None else after - before
            effects.append(Effect(label, unit, before, after, change))
    return effects
