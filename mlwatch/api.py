"""Recordings for notebooks and scripts."""

from __future__ import annotations

import math
import os
import warnings
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mlwatch.diagnosis import Finding
from mlwatch.recording import Recording, names, open_recording
from mlwatch.recording.storage.columns import Floats
from mlwatch.report import Report, build_report


class DamagedRecordingWarning(UserWarning):
    """Part of the file could not be read."""


class Columns(NamedTuple):
    """A series as two arrays: its times, in seconds since the recording began, and its values.

    Sizes are bytes, and durations are seconds.
    """

    t: Floats
    values: Floats


class Run:
    """A recording, whose series are read when they are asked for: `t, rss = run["rss"]`."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording

    @property
    def names(self) -> list[str]:
        return self.recording.names()

    @property
    def steps(self) -> Columns:
        """The end and the duration of each step. Empty where no step was seen."""
        return self._read(names.STEP, -math.inf, math.inf)

    @cached_property
    def report(self) -> Report:
        """The recording's report, with the same fields as `mlwatch report --json`."""
        return build_report(self.recording)

    @property
    def findings(self) -> list[Finding]:
        return self.report.findings

    def series(self, name: str, start: float = -math.inf, end: float = math.inf) -> Columns:
        if name not in self:
            raise KeyError(
                f"{name!r} was not recorded. The recorded series are: {', '.join(self.names)}"
            )
        return self._read(name, start, end)

    def __getitem__(self, name: str) -> Columns:
        return self.series(name)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __repr__(self) -> str:
        return (
            f"<Run of PID {self.recording.header.pid}: {self.recording.duration_s:.1f} s, "
            f"series {', '.join(self.names)}>"
        )

    def _read(self, name: str, start: float, end: float) -> Columns:
        chunks = [(np.empty(0), np.empty(0)), *self.recording.series(name).chunks(start, end)]
        return Columns(*(np.concatenate(column) for column in zip(*chunks, strict=True)))


def load(path: str | os.PathLike[str]) -> Run:
    """Open a recording as a `Run`, with a warning if it is damaged.

    Raises `mlwatch.errors.InputError` for a file that is not a recording.
    """
    recording = open_recording(Path(path).expanduser(), verify=True)
    for text in recording.damage:
        warnings.warn(text, DamagedRecordingWarning, stacklevel=2)
    return Run(recording)
