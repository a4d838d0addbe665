"""A recording that is being written, with its clock."""

from __future__ import annotations

import time

from mlwatch.recording import RecordingWriter
from mlwatch.recording.records import Notice, Record


class Journal:
    def __init__(self, writer: RecordingWriter) -> None:
        self.writer = writer
        self.recording = writer.recording
        self.origin = time.monotonic()
        self._noticed: set[str] = set()

    def now(self) -> float:
        return time.monotonic() - self.origin

    def add(self, record: Record) -> None:
        self.writer.add(record)

    def point(self, series: str, value: float, t: float | None = None) -> None:
        self.writer.add_points(series, self.now() if t is None else t, value)

    def notice_once(self, text: str) -> None:
        if text not in self._noticed:
            self._noticed.add(text)
            self.add(Notice(t=self.now(), text=text))
