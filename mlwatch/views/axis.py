"""Positions in a run, by time or by step number, and the part of it that is in view."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Literal

from mlwatch.recording import Recording, names
from mlwatch.units import format_clock
from mlwatch.views.arrangement import Arrangement

Axis = Literal["time", "step"]
LEAST_WIDTH: dict[Axis, float] = {"time": 0.005, "step": 4.0}


@dataclass(frozen=True)
class Span:
    """A range of a run, in seconds since the recording began or in steps finished since then."""

    start: float
    end: float
    axis: Axis = "time"

    @property
    def width(self) -> float:
        return self.end - self.start

    def shifted(self, distance: float) -> Span:
        return Span(self.start + distance, self.end + distance, self.axis)

    def scaled(self, factor: float, anchor: float) -> Span:
        start, end = (anchor + (edge - anchor) * factor for edge in (self.start, self.end))
        return Span(start, end, self.axis)

    def inside(self, whole: Span) -> Span:
        """The nearest span that fits in `whole`, and is wide enough to draw."""
        width = min(max(self.width, LEAST_WIDTH[self.axis]), whole.width)
        start = self.start - (width - self.width) / 2
        start = min(max(start, whole.start), whole.end - width)
        return Span(start, start + width, self.axis)


@dataclass(frozen=True)
class Viewport:
    """The part of a run that is in view, and how it is laid out.

    A `span` of None shows the whole run. `follow` slides the span along with the newest data.
    """

    axis: Axis = "time"
    span: Span | None = None
    follow: bool = False
    selection: Span | None = None
    columns: int = 600
    arrangement: Arrangement = field(default_factory=Arrangement)

    def resolve(self, recording: Recording, whole: Span) -> Span:
        if self.span is None:
            return whole
        span = convert(recording, self.span, self.axis)
        return (span.shifted(whole.end - span.end) if self.follow else span).inside(whole)


def whole_run(recording: Recording, axis: Axis) -> Span:
    if axis == "time":
        return Span(recording.start_s, max(recording.duration_s, recording.start_s + 1.0))
    return Span(0.0, max(len(recording.series(names.STEP)), LEAST_WIDTH[axis]), axis)


def position(recording: Recording, t: float, axis: Axis) -> float:
    return t if axis == "time" else float(recording.series(names.STEP).count(-math.inf, t))


def convert(recording: Recording, span: Span, axis: Axis) -> Span:
    if span.axis == axis:
        return span
    if axis == "step":
        start, end = (position(recording, t, axis) for t in (span.start, span.end))
        return Span(start, end, axis)
    return Span(_time_of(recording, span.start), _time_of(recording, span.end))


def _time_of(recording: Recording, step: float) -> float:
    """Return when the step with this number, counted from 1, ended."""
    steps = recording.series(names.STEP)
    number = round(step)
    if number < 1:
        return 0.0
    return float(steps.time_of(number - 1)) if number <= len(steps) else recording.duration_s


def format_position(x: float, axis: Axis, resolution: float = 1.0) -> str:
    return format_clock(x, resolution) if axis == "time" else f"step {x:,.0f}"
