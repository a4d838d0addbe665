"""The strip along a timeline that says what the job was doing, and where its epochs began."""

from __future__ import annotations

from typing import NamedTuple

from mlwatch.diagnosis.cycles import periods_of
from mlwatch.recording import Recording
from mlwatch.recording.records import Epoch, Stretch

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


def epoch_label(epoch: Epoch) -> str:
    return "new epoch" if epoch.number is None else f"epoch {epoch.number}"


def epochs_of(recording: Recording, start: float, end: float) -> list[EpochMark]:
    epochs = recording.records(Epoch, start, end)
    return [EpochMark(e.t, epoch_label(e)) for e in epochs] if len(epochs) <= MOST_EPOCHS else []
