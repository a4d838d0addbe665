"""The strip along a timeline that says what the job was doing, and where its epochs began."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

from mlwatch.diagnosis.cycles import periods_of
from mlwatch.recording import Recording
from mlwatch.recording.records import Course, Epoch, Stretch

MOST_BANDS = 1000  # more would each be narrower than a pixel
MOST_EPOCHS = 150
HUES = {
    "training": "step",
    "evaluation": "gpu",
    "checkpoint": "children",
    "compiling": "rss",
    "idle": "muted",
    "busy": "count",
}
# In place of the rate of steps.
DOING_NOW = {
    "evaluation": "evaluating",
    "checkpoint": "saving",
    "compiling": "compiling",
    "idle": "idle",
    "busy": "busy",
}


class Band(NamedTuple):
    start: float
    end: float
    label: str
    hue: str


class EpochMark(NamedTuple):
    x: float
    label: str


def bands_of(recording: Recording, start: float, end: float) -> list[Band]:
    """Empty for a job that has done nothing but train."""
    if not recording.latest(Stretch) or len(recording.records(Stretch, start, end)) > MOST_BANDS:
        return []
    periods = periods_of(recording, start, end)
    return [Band(each.start_s, each.end_s, each.doing, HUES[each.doing]) for each in periods]


def epoch_label(epoch: Epoch, shift: int = 0) -> str:
    return "new epoch" if epoch.number is None else f"epoch {epoch.number + shift}"


def epochs_of(recording: Recording, start: float, end: float) -> list[EpochMark]:
    epochs = recording.records(Epoch, start, end)
    if not 0 < len(epochs) <= MOST_EPOCHS:
        return []
    shift = int(_counts_from_zero(recording))
    return [EpochMark(each.t, epoch_label(each, shift)) for each in epochs]


def _counts_from_zero(recording: Recording) -> bool:
    """The header counts epochs from 1, and the marks must agree with it."""
    latest = recording.records(Epoch)[-3:]
    stretches = pairwise([*(each.t for each in latest), recording.duration_s])
    for epoch, (start, end) in zip(latest, stretches, strict=True):
        courses = recording.records(Course, start, end)
        if epoch.number is not None and len(courses) > 1:  # one alone may lag behind the mark
            return courses[len(courses) // 2].epoch == epoch.number + 1
    return False
