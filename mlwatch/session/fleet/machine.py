"""Copy one machine's recording into the whole job's, with its clock moved to the job's."""

from __future__ import annotations

import time
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from mlwatch.errors import AttachError
from mlwatch.recording import Recording, names
from mlwatch.recording.journal import Journal
from mlwatch.recording.naming import PID_LIMIT
from mlwatch.recording.records import (
    Alarm,
    End,
    Header,
    Launcher,
    Notice,
    ProbeStatus,
    Program,
    Rank,
    Record,
    RemedyEvent,
)
from mlwatch.recording.storage.codec import Batch, decode_records
from mlwatch.remedies import Options, Preview
from mlwatch.repair.measuring import Applying
from mlwatch.session.remote.feed import Feed
from mlwatch.session.remote.session import RemoteSession

# Two machines' clocks run at slightly different rates.
ALIGN_S = 300.0


class Machine:
    """One machine of a job that spans several.

    It also acts as a `Part` in a remedy's transaction.
    """

    has_the_fault = True

    def __init__(self, session: RemoteSession, journal: Journal, taken: set[int]) -> None:
        """`taken` holds the process numbers already in use in the job, on all its machines."""
        self.session, self.host = session, session.recording.header.host or ""
        self.members: dict[int, int] = {}  # by their PIDs there
        self.end: End | None = None
        self._journal, self._taken, self._feed = journal, taken, Feed(session.recording)
        self._root = session.recording.header
        self._is_launcher = False
        self._shift = session.origin() - journal.origin
        self._aligned_at = time.monotonic()

    @property
    def name(self) -> str:
        return self.host

    def running_ranks(self) -> list[Recording]:
        with suppress(AttachError):  # a preview then says so
            self.session.wait_for_probe()
        own = self.session.recording
        return [rank for rank in own.ranks() or [own] if not rank.latest(End)]

    def preview(self, remedy: str, options: Options) -> Preview:
        return self.session.preview(remedy, options, this_machine=True)

    def apply(self, remedy: str, options: Options, applying: Applying) -> RemedyEvent:
        how = applying.measure_s, applying.cancel, applying.progress
        return self.session.apply(remedy, options, *how, this_machine=True)

    def undo(self, remedy: str) -> RemedyEvent:
        return self.session.undo(remedy)

    def record(self, event: RemedyEvent) -> None:
        for member in list(self.members.values()):
            self._journal.writer.add(replace(event, member=member))

    def copy(self) -> None:
        if time.monotonic() - self._aligned_at > ALIGN_S:
            self._aligned_at = time.monotonic()
            with suppress(AttachError):
                self._shift = self.session.origin() - self._journal.origin
        while data := self._feed.read({}):
            for record in decode_records(Batch(0, data.records))[0]:
                self._add(replace(record, t=max(record.t + self._shift, 0.0)))
            for name, (times, values) in data.points.items():
                pid, own_name = names.split(name)
                if (member := self._member(pid)) is not None:
                    moments = np.maximum(np.frombuffer(times, "<f8") + self._shift, 0).round(6)
                    self._journal.writer.add_points(
                        names.of_member(member, own_name), moments, np.frombuffer(values, "<f8")
                    )

    def _add(self, record: Record) -> None:
        # A machine's own alarms know nothing of the other ranks.
        if isinstance(record, Header | Alarm):
            return
        if isinstance(record, Launcher):
            self._is_launcher = True
            return
        if isinstance(record, End) and record.member is None:
            self.end = record
        member = self._member(record.member)
        if isinstance(record, Rank):
            record = replace(record, host=self.host)
        if member is not None and not isinstance(record, Program):
            self._journal.writer.add(replace(record, member=member))
        elif isinstance(record, Notice):
            self._journal.add(replace(record, text=f"On {self.host}: {record.text}"))
        elif isinstance(record, ProbeStatus) and record.reason:
            self._journal.notice_once(record.reason)

    def _member(self, pid: int | None) -> int | None:
        """Return the number that this machine's process `pid` has in the whole job's recording.

        The launcher gets None, since it takes no part in the training.
        """
        if pid is None and self._is_launcher:
            return None
        pid = self._root.pid if pid is None else pid
        if pid not in self.members:
            self._introduce(pid)
        return self.members[pid]

    def _introduce(self, pid: int) -> None:
        member = pid
        while member in self._taken:
            member += PID_LIMIT
        self._taken.add(member)
        self.members[pid] = member
        if member != pid:
            text = (
                f"Another machine uses the same PID, so {pid} on {self.host} is shown as {member}."
            )
            self._journal.notice_once(text)
        # A rank that is alone on its machine has no such record there.
        header = self.session.recording.part(pid).header
        rank = Rank(t=0.0, member=member, cmdline=header.cmdline, host=self.host)
        self._journal.writer.add(replace(rank, process_started_at=header.process_started_at))
