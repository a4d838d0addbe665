"""Write what the server sends into a recording on this machine, trusting none of it."""

from __future__ import annotations

import math
import time

import numpy as np
from msgspec.structs import replace

from mlwatch.recording import names
from mlwatch.recording.journal import Journal
from mlwatch.recording.records import End, Header, Notice, ProbeStatus, Record
from mlwatch.recording.storage.archive import UNREADABLE
from mlwatch.recording.storage.codec import Batch, decode_records
from mlwatch.session.remote.messages import Data, GarbledError

MOST_SERIES = 16_384
MOST_PROCESSES = 1024
LONGEST_NAME = 200


class Mirror:
    def __init__(self, journal: Journal, host: str) -> None:
        self._writer, self._recording, self._host = journal.writer, journal.recording, host
        self._shift = 0.0
        self._heard_at, self._heard_t = time.monotonic(), 0.0
        self._names: set[str] = set()
        self._pids: set[int | None] = set()
        self._statuses: dict[int | None, ProbeStatus] = {}
        self._trouble: ProbeStatus | None = None
        self._noticed: set[str] = set()

    def now(self) -> float:
        return self._heard_t + time.monotonic() - self._heard_at

    def own_time(self, servers: float) -> float:
        return servers + self._shift if math.isfinite(servers) else self.now()

    def follow_new_session(self, header: Header) -> None:
        """Continue the recording with a new session on the server.

        That session's clock starts anew, so its data is placed after a gap.
        """
        shift = header.started_at - self._recording.header.started_at
        self._shift = round(max(shift if math.isfinite(shift) else 0, self._heard_t), 3)
        self._statuses.clear()

    def take(self, data: Data) -> None:
        try:
            records, invalid = decode_records(Batch(0, data.records))
        except UNREADABLE as error:
            raise GarbledError("a record has no type") from error
        if invalid:
            self.notice(f"Invalid records from {self._host} were left out.")
        for record in records:
            if not isinstance(record, Header) and self._has_room(record.member):
                self._writer.add(self._made_local(record))
        for name, (times, values) in data.points.items():
            if len(times) != len(values) or len(times) % 8:
                raise GarbledError("times and values differ in number")
            if self._has_room(names.split(name)[0], name):
                moments = np.frombuffer(times, "<f8") + self._shift
                self._writer.add_points(name, moments, np.frombuffer(values, "<f8"))
        self._heard_at, self._heard_t = time.monotonic(), self._recording.duration_s
        self._writer.flush()

    def _has_room(self, pid: int | None, name: str = "") -> bool:
        if (
            len(name) > LONGEST_NAME
            or (name not in self._names and len(self._names) >= MOST_SERIES)
            or (pid not in self._pids and len(self._pids) >= MOST_PROCESSES)
        ):
            self.notice(
                f"{self._host} sent more series or processes than a job has; some are left out."
            )
            return False
        self._names.add(name)
        self._pids.add(pid)
        return True

    def _made_local(self, record: Record) -> Record:
        record = replace(record, t=record.t + self._shift)
        if isinstance(record, ProbeStatus):
            # The window offers to run `command` as root, and on this machine.
            hint = record.hint and f"On {self._host}: {record.hint}"
            record = self._statuses[record.member] = replace(record, hint=hint, command=None)
        return record

    def notice(self, text: str) -> None:
        if text not in self._noticed:
            self._noticed.add(text)
            self._writer.add(Notice(t=self._recording.duration_s, text=text))

    def show_trouble(self, reason: str, hint: str) -> None:
        """Record a connection problem in place of the probe's state, which is unknown meanwhile."""
        if self._trouble and (self._trouble.reason, self._trouble.hint) == (reason, hint):
            return
        running = (process for process in self._recording.ranks() if not process.latest(End))
        main = next(running, self._recording)
        self._trouble = ProbeStatus(
            t=self._recording.duration_s,
            member=None if main is self._recording else main.header.pid,
            state="connecting",
            reason=reason,
            hint=hint,
        )
        self._writer.add(self._trouble)
        self._writer.flush()

    def end_trouble(self) -> None:
        if trouble := self._trouble:
            status = self._statuses.get(trouble.member) or replace(trouble, reason=None, hint=None)
            self._writer.add(replace(status, t=self._recording.duration_s))
            self._trouble = None
