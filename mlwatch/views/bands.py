"""The strip along a timeline that says what the job was doing, and where its epochs began."""

from __future__ import annotations

from typing import NamedTuple

from mlwatch.diagnosis.cycles import periods_of
from mlwatch.diagnosis.finish import epoch_shift
from mlwatch.diagnosis.thresholds import STALE_COURSE_S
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
    """Return bands for what the job did in the range, or none if it has only ever trained."""
    if not recording.latest(Stretch) or len(recording.records(Stretch, start, end)) > MOST_BANDS:
        return []
    periods = periods_of(recording, start, end)
    return [Band(each.start_s, each.end_s, each.doing, HUES[each.doing]) for each in periods]


def epoch_label(epoch: Epoch) -> str:
    return "new epoch" if epoch.number is None else f"epoch {epoch.number}"


def epochs_of(recording: Recording, start: float, end: float) -> list[EpochMark]:
    epochs = recording.records(Epoch, start, end)
    if not 0 < len(epochs) <= MOST_EPOCHS:
        return []
    shift = epoch_shift(recording) or 0
    ends = [*(each.t for each in epochs[1:]), recording.duration_s]
    return [
        EpochMark(each.t, _label_from_one(recording, each, until, shift))
        for each, until in zip(epochs, ends, strict=True)
    ]


def _label_from_one(recording: Recording, epoch: Epoch, until: float, shift: int) -> str:
    """Return an epoch's label, counted from 1 so that it agrees with the header."""
    if epoch.number is not None:
        return f"epoch {epoch.number + shift}"
    courses = recording.records(Course, epoch.t, min(until, epoch.t + STALE_COURSE_S))
    return f"epoch {courses[0].epoch}" if courses and courses[0].epoch else epoch_label(epoch)
