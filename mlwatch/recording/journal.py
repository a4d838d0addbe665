"""A recording that is being written, with its clock."""

from __future__ import annotations

import time

from msgspec.structs import replace
from numpy.typing import ArrayLike

from mlwatch.recording import names
from mlwatch.recording.records import Notice, Record
from mlwatch.recording.writer import RecordingWriter


class Journal:
    """Writes one process's records and points. `recording` holds that process's data alone."""

    def __init__(self, writer: RecordingWriter, pid: int | None = None) -> None:
        self.writer = writer
        self.recording = writer.recording.part(pid)
        self.origin = time.monotonic()
        self._pid = pid
        self._noticed: set[str] = set()

    def of_process(self, pid: int) -> Journal:
        journal = Journal(self.writer, pid)
        journal.origin = self.origin
        return journal

    def now(self) -> float:
        return time.monotonic() - self.origin

    def add(self, record: Record) -> None:
        self.writer.add(replace(record, member=self._pid))

    def point(self, series: str, value: float, t: float | None = None) -> None:
        # A sample needs no microseconds, which would cost two bytes each in the file.
        moment = round(self.now() if t is None else t, 3)
        self.writer.add_point(names.of_member(self._pid, series), moment, value)

    def points(self, series: str, times: ArrayLike, values: ArrayLike) -> None:
        self.writer.add_points(names.of_member(self._pid, series), times, values)

    def notice_once(self, text: str) -> None:
        if text not in self._noticed:
            self._noticed.add(text)
            self.add(Notice(t=self.now(), text=text))
