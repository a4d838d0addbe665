"""One process of the job: its samplers, its probe and its end."""

from __future__ import annotations

import contextlib
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from mlwatch.attach import LinkClosed, ProbeError
from mlwatch.attach.sources import Sources
from mlwatch.diagnosis.leads import Leads
from mlwatch.errors import InputError
from mlwatch.probes.wire import STAGING
from mlwatch.recording.journal import Journal
from mlwatch.recording.records import End
from mlwatch.repair.process import ProcessRepairs
from mlwatch.session.local.connection import Connection
from mlwatch.session.local.ending import Ending
from mlwatch.session.local.intake import Intake
from mlwatch.session.local.investigator import Investigator
from mlwatch.session.local.scrutiny import Scrutiny
from mlwatch.session.local.stack_taker import StackTaker
from mlwatch.session.threads import Threads
from mlwatch.system.cgroup import MemoryCgroup
from mlwatch.system.cpu import CpuSampler
from mlwatch.system.gpu import GpuSampler
from mlwatch.system.handles import HandleSampler
from mlwatch.system.host import ChildSampler, RoomSampler, RssSampler

# The ranks share one process's rate of sampling, but none is sampled more times slower than this.
SLOWEST, SLOWEST_RSS = 6, 30
ANSWERING_S = 3.0  # a probe that is well reports more often
ON_DEMAND_S = 1800.0
_TRY_LATER = "The job is as it was. Try again later."


class WatchedProcess:
    """A process that is measured from outside alone, as a launcher is."""

    def __init__(
        self, process: psutil.Process, journal: Journal, child: subprocess.Popen[bytes] | None
    ) -> None:
        self.process, self.pid = process, process.pid
        self.journal, self.recording = journal, journal.recording
        self.slowness = 1  # the factor on each sampler's interval
        self.is_over = False
        self._threads = Threads(journal.notice_once)
        self._cgroup = MemoryCgroup(process.pid)
        is_one_program = (
            self.recording.is_program and self.recording is not journal.writer.recording
        )
        subject = "The program" if is_one_program else "The job"
        self._ending = Ending(process, child, self._cgroup, subject)
        self._repeat("RSS", RssSampler(process, journal).sample, SLOWEST_RSS)

    def _repeat(self, what: str, work: Callable[[], float], slowest: int = SLOWEST) -> None:
        self._threads.repeat(what, lambda: work() * min(self.slowness, slowest))

    def has_ended(self) -> bool:
        self.is_over = self.is_over or self._ending.has_happened()
        return self.is_over

    def stop(self, leads: Callable[[], Leads]) -> None:
        self._threads.stop.set()

    def wait_for_end(self, deadline: float) -> End:
        """Wait for the threads that `stop` has told to finish, and say how watching ended."""
        self._threads.join(deadline)
        now = self.journal.now()
        try:
            if self.is_over:
                return self._ending.describe(now)
            return End(t=now, how="detached", detail="mlwatch left, and the job ran on.")
        finally:
            self._ending.close()


class ProbedProcess(WatchedProcess):
    """A Python process, which also gets a probe."""

    def __init__(
        self,
        process: psutil.Process,
        journal: Journal,
        child: subprocess.Popen[bytes] | None,
        gpus: GpuSampler,
        scrutiny: Scrutiny,
        may_plant: bool = True,
    ) -> None:
        super().__init__(process, journal, child)
        stop, sources = self._threads.stop, Sources(journal)
        self._gpus, self._own_gpus = gpus, gpus.follow(process, journal)
        self.intake = Intake(journal, self._ending, self._own_gpus.introduce)
        self.connection = connection = Connection(process, journal, self.intake, stop, scrutiny)
        self.investigator = Investigator(journal, self.intake, sources, scrutiny.user_code)
        self.repairs = ProcessRepairs(journal, sources, lambda: connection.link, stop)
        self.tried_remedies: set[str] = set()  # by --apply and --auto
        self.children = ChildSampler(journal)
        turn = self.investigator.turn if scrutiny.investigate else lambda *_: None
        self._threads.start(
            "the probe", lambda: connection.run(lambda link: turn(link, stop), may_plant)
        )
        self._repeat("free memory", RoomSampler(self._cgroup, journal).sample)
        self._repeat("handles", HandleSampler(process, journal).sample)
        self._repeat("CPU use", CpuSampler(process, journal).sample)
        self.stacks = StackTaker(
            process, journal, self.intake, sources, lambda: connection.link, stop
        )
        if scrutiny.investigate:
            self._threads.repeat("the job's stacks", self.stacks.turn)

    def _ask(self, command: str, otherwise: str, hint: str, **fields: object) -> dict[str, Any]:
        """Returns the reply. Raises InputError where the job refuses."""
        link, refusal = self.connection.link, "The probe is not in the job."
        try:
            if link:
                reply = link.ask(command, ON_DEMAND_S, **fields)
                refusal = reply.get("refusal") or ""
        except (LinkClosed, ProbeError, TimeoutError) as error:
            refusal = f"The probe did not finish it: {str(error) or 'the job stopped answering'}."
            hint = "See whether the job is still running."
        if refusal:
            raise InputError(f"{otherwise} {refusal}", hint=hint)
        return reply

    def trace_operators(self) -> None:
        self._ask("operators", "No operator trace was taken.", _TRY_LATER)

    def find_peak(self) -> None:
        self._ask("peak", "The peak was not found.", _TRY_LATER)

    def take_segments(self) -> None:
        self._ask("segments", "No snapshot was taken.", "The job is as it was.")

    def save(self, folder: str, overwrite: bool, why: str) -> None:
        hint = "The job is as it was, and no file has changed."
        try:
            reply = self._ask(
                "save", "Nothing was saved.", hint, folder=folder, overwrite=overwrite, why=why
            )
        except InputError:
            if not psutil.pid_exists(self.pid) or self.has_ended():  # it could not clear up
                shutil.rmtree(Path(folder, f"{STAGING}{self.pid}"), ignore_errors=True)
            raise
        if missing := reply.get("missing"):
            names = self.recording.masker.value(", ".join(map(str, missing)))
            raise InputError(
                f"The save is not complete. These could not be written: {names}.",
                hint=f"All the rest is in {folder}, and has None in their places.",
            )

    def has_ended(self) -> bool:
        if not super().has_ended():
            self.connection.check_pulse()
        return self.is_over

    def stop(self, leads: Callable[[], Leads]) -> None:
        link = self.connection.link
        if link and self.is_over:
            link.closed.wait(1)  # its last words may still be on their way
        elif link and time.monotonic() - link.heard_at < ANSWERING_S:
            with contextlib.suppress(LinkClosed, ProbeError, TimeoutError):
                self.investigator.cite(link, leads())
        super().stop(leads)
        if link:
            link.close()
        self.investigator.close()
        self._gpus.forget(self._own_gpus)
