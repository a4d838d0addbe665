"""The part of a recording that is being exported, read piece by piece."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

import msgspec
import numpy as np

from mlwatch.diagnosis import Finding
from mlwatch.diagnosis.cycles import Period, periods_of
from mlwatch.recording import Recording, every_record
from mlwatch.recording.naming import process_title
from mlwatch.recording.records import Record
from mlwatch.recording.storage.columns import Floats, Points
from mlwatch.report import Report, build_report
from mlwatch.views.events import EXPORTED, Event, event_of


def print_pairs(times: Floats, values: Floats, between: bytes) -> bytes:
    """Format each point as `t,value`, with `between` as the separator.

    This uses the JSON encoder, which prints numbers many times faster than Python.
    """
    is_whole = (values == values.round()).all() and abs(values).max() < 2**62
    numbers = [0.0] * (2 * len(times))
    numbers[::2] = times.tolist()
    numbers[1::2] = (values.astype(np.int64) if is_whole else values).tolist()
    text = np.frombuffer(msgspec.json.encode(numbers), np.uint8)[1:-1].copy()
    text[np.flatnonzero(text == ord(","))[1::2]] = ord("\n")
    return text.tobytes().replace(b"\n", between)


class Selection:
    """The time range of a recording that is being exported.

    `advance` is told the fraction done, and may raise to stop the export.
    """

    def __init__(
        self,
        recording: Recording,
        start: float | None,
        end: float | None,
        advance: Callable[[float], None],
    ) -> None:
        self.recording = recording
        self.advance = advance
        self.is_whole = start is None and end is None
        self.start = max(start or 0.0, 0.0)
        # Fixed now, as a live recording goes on growing.
        self.end = min(math.inf if end is None else end, recording.duration_s)
        # Steps that the probe had buffered may be older than the recording.
        self.earliest = -math.inf if start is None else start
        counts = {
            name: recording.series(name).count(self.earliest, self.end)
            for name in recording.names()
        }
        self.counts = {name: count for name, count in counts.items() if count}
        self._points_done = 0

    @cached_property
    def report(self) -> Report:
        """The report on the whole recording, since a fault is judged on all the evidence."""
        return build_report(self.recording)

    @property
    def findings(self) -> list[Finding]:
        return [
            finding
            for finding in self.report.findings
            if self.is_whole or (finding.since_s <= self.end and finding.until_s >= self.start)
        ]

    def periods(self, process: Recording) -> list[Period]:
        return periods_of(process, self.start, self.end)

    def includes(self, t: float) -> bool:
        return self.earliest <= t <= self.end

    def chunks(self, name: str) -> Iterator[Points]:
        for times, values in self.recording.series(name).chunks(self.earliest, self.end):
            yield times, values
            self._points_done += len(times)
            self._tick()

    def records(self) -> Iterator[Record]:
        for index, record in enumerate(every_record(self.recording)):
            if index % 1000 == 0:
                self._tick()
            if self.includes(record.t):
                yield record

    def events_among(self, records: Iterable[Record]) -> Iterator[Event]:
        """Yield the events among `records` that are in range.

        In a job of several processes, each event names its process.
        """
        for record in records:
            if isinstance(record, EXPORTED) and self.includes(record.t):
                event = event_of(record)
                if record.member is not None:
                    name = process_title(self.recording.part(record.member))
                    event = event._replace(text=f"{name}: {event.text}")
                yield event

    def events(self) -> Iterator[Event]:
        yield from self.events_among(self.records())
        for text in self.recording.damage:
            yield Event(self.end, "damage", text)

    def _tick(self) -> None:
        self.advance(min(self._points_done / max(sum(self.counts.values()), 1), 0.99))
