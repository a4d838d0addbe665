"""One process of the job: its samplers, its probe and its end."""

from __future__ import annotations

import contextlib
import subprocess
import time
from collections.abc import Callable

import psutil

from mlwatch.attach import LinkClosed, ProbeError
from mlwatch.diagnosis.leads import Leads
from mlwatch.recording.records import End
from mlwatch.sampling.cgroup import MemoryCgroup
from mlwatch.sampling.gpu import GpuSampler
from mlwatch.sampling.host import ChildSampler, RoomSampler, RssSampler
from mlwatch.sampling.journal import Journal
from mlwatch.session.connection import Connection
from mlwatch.session.ending import Ending
from mlwatch.session.intake import Intake
from mlwatch.session.investigator import Investigator
from mlwatch.session.repairing import Repairs
from mlwatch.session.sources import Sources
from mlwatch.session.threads import Threads

# The ranks share one process's rate of sampling, but each gets at least this part of it.
SLOWEST = 6


class Sampled:
    """A process that is measured from outside alone, as a launcher is."""

    def __init__(
        self, process: psutil.Process, journal: Journal, child: subprocess.Popen[bytes] | None
    ) -> None:
        self.process, self.journal = process, journal
        self.crowd = 1  # the job's processes that are running
        self.is_over = False
        self._threads = Threads(journal)
        self._cgroup = MemoryCgroup(process.pid)
        is_part = journal.recording.is_program and journal.recording is not journal.writer.recording
        self._ending = Ending(process, child, self._cgroup, "The program" if is_part else "The job")
        self._repeat("RSS", RssSampler(process, journal).sample)

    def _repeat(self, what: str, work: Callable[[], float]) -> None:
        self._threads.repeat(what, lambda: work() * min(self.crowd, SLOWEST))

    def has_ended(self) -> bool:
        self.is_over = self.is_over or self._ending.has_happened()
        return self.is_over

    def leave(self, leads: Callable[[], Leads]) -> None:
        self._threads.stop.set()

    def conclude(self, deadline: float) -> End:
        """After `leave`."""
        self._threads.join(deadline)
        now = self.journal.now()
        try:
            if self.is_over:
                return self._ending.describe(now)
            return End(t=now, how="detached", detail="mlwatch left, and the job ran on.")
        finally:
            self._ending.close()


class Member(Sampled):
    def __init__(
        self,
        process: psutil.Process,
        journal: Journal,
        child: subprocess.Popen[bytes] | None,
        gpus: GpuSampler,
        investigate: bool,
        may_plant: bool = True,
    ) -> None:
        super().__init__(process, journal, child)
        stop, sources = self._threads.stop, Sources(journal)
        self._gpus, self._own_gpus = gpus, gpus.follow(process, journal)
        self.intake = Intake(journal, self._ending, self._own_gpus.introduce)
        self.connection = connection = Connection(process, journal, self.intake, stop)
        self.investigator = Investigator(journal, self.intake, sources)
        self.repairs = Repairs(journal, sources, lambda: connection.link, stop)
        self.children = ChildSampler(journal)
        turn = self.investigator.turn if investigate else lambda *_: None
        self._threads.start(
            "the probe", lambda: connection.run(lambda link: turn(link, stop), may_plant)
        )
        self._repeat("free memory", RoomSampler(self._cgroup, journal).sample)

    @property
    def name(self) -> str:
        rank = self.journal.recording.rank
        return f"process {self.process.pid}" if rank is None else f"rank {rank}"

    def has_ended(self) -> bool:
        if not super().has_ended():
            self.connection.check_pulse()
        return self.is_over

    def leave(self, leads: Callable[[], Leads]) -> None:
        link = self.connection.link
        if link and self.is_over:
            link.closed.wait(1)  # its last words may still be on their way
        elif link and time.monotonic() - link.heard_at < 1:
            with contextlib.suppress(LinkClosed, ProbeError, TimeoutError):
                self.investigator.cite(link, leads())
        super().leave(leads)
        if link:
            link.close()
        self.investigator.close()
        self._gpus.forget(self._own_gpus)
