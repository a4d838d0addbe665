"""One watched job: the threads that sample it, record it and diagnose it."""

from __future__ import annotations

import contextlib
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from mlwatch.attach import LinkClosed, ProbeError, find_process
from mlwatch.diagnosis import Diagnosis, diagnose_with_leads
from mlwatch.errors import AttachError
from mlwatch.recording import library
from mlwatch.recording.records import End, Note, RemedyEvent
from mlwatch.remedies import Options, Preview
from mlwatch.sampling.cgroup import MemoryCgroup
from mlwatch.sampling.gpu import GpuSampler
from mlwatch.sampling.host import ChildSampler, RoomSampler, RssSampler
from mlwatch.sampling.journal import Journal
from mlwatch.session import launching
from mlwatch.session.automation import Automation
from mlwatch.session.connection import Connection
from mlwatch.session.ending import Ending
from mlwatch.session.intake import Intake
from mlwatch.session.investigator import Investigator
from mlwatch.session.opening import check_output, header_for, open_journal
from mlwatch.session.repairing import Progress, Repairs
from mlwatch.session.sources import Sources

FLUSH_S = 0.4
PULSE_S = 0.2
PRUNE_S = 600.0
DIAGNOSE_S = 1.0
DIAGNOSIS_CPU_SHARE = 0.015
AUTO_MEASURE_S = 15.0
NO_AUTOMATION = Automation()


class Session:
    def __init__(
        self,
        process: psutil.Process,
        journal: Journal,
        child: subprocess.Popen[bytes] | None = None,
        automation: Automation = NO_AUTOMATION,
        investigate: bool = True,
    ) -> None:
        self.pid, self.recording, self.child = process.pid, journal.recording, child
        self.diagnosis = Diagnosis(state="looking", verdict="Still looking")
        self._journal, self._automation = journal, automation
        self._stop, self._ended = threading.Event(), threading.Event()
        cgroup, gpus = MemoryCgroup(self.pid), GpuSampler(self.pid, journal)
        self._ending, self._sources = Ending(process, child, cgroup), Sources(journal)
        self._intake = Intake(journal, self._ending, gpus.introduce)
        self._connection = connection = Connection(process, journal, self._intake, self._stop)
        self._investigator = Investigator(journal, self._intake, self._sources)
        self._repairs = Repairs(journal, self._sources, lambda: connection.link, self._stop)
        self._threads: list[threading.Thread] = []
        # A thread each, so that one source that hangs or fails costs only its own series.
        self._repeat("RSS", RssSampler(process, journal).sample)
        turn = self._investigator.turn if investigate else lambda *_: None
        self._start("the probe", lambda: connection.run(lambda link: turn(link, self._stop)))
        self._repeat("free memory", RoomSampler(cgroup, journal).sample)
        self._repeat("child processes", ChildSampler(process, journal).sample)
        self._repeat("GPUs", gpus.sample)
        self._repeat("the recording", self._flush)
        self._repeat("old recordings", self._prune)
        self._repeat("the diagnosis", self._diagnose)
        if automation:
            self._start("automatic remedies", self._automate)
        threading.Thread(target=self._supervise, name="mlwatch-session", daemon=True).start()

    @classmethod
    def attach(
        cls,
        pid: int,
        output: Path | None = None,
        overwrite: bool = False,
        automation: Automation = NO_AUTOMATION,
        *,
        investigate: bool = True,
    ) -> Session:
        """Returns at once, already sampling from outside. The probe connects in the background."""
        process = find_process(pid)
        journal = open_journal(header_for(process), output, overwrite)
        return cls(process, journal, None, automation, investigate)

    @classmethod
    def launch(
        cls,
        command: list[str],
        output: Path | None = None,
        overwrite: bool = False,
        automation: Automation = NO_AUTOMATION,
    ) -> Session:
        if output is not None:
            check_output(output, overwrite)
        child = launching.start(command)
        process = launching.find_job(child)
        journal = open_journal(header_for(process, command), output, overwrite)
        return cls(process, journal, child, automation)

    @property
    def ended(self) -> bool:
        return self._ended.is_set()

    @property
    def in_force(self) -> dict[str, str]:
        return self._intake.in_force

    @property
    def exit_code(self) -> int | None:
        """That of a launched job that has ended, as a shell would give it."""
        code = self.child.poll() if self.child else None
        return 128 - code if code is not None and code < 0 else code

    @property
    def write_problem(self) -> str | None:
        return self._journal.writer.problem

    def wait(self, timeout: float | None = None) -> bool:
        return self._ended.wait(timeout)

    def wait_for_probe(self) -> AttachError | None:
        """Why the first attempt to get in failed, if it did."""
        self._connection.settled.wait()
        return self._connection.error

    def close(self) -> None:
        """Stop watching. The job runs on, and remedies stay in force."""
        self._stop.set()
        self._ended.wait()

    def note(self, text: str) -> None:
        self._journal.add(Note(t=self._journal.now(), text=text))

    def request_census(self) -> None:
        self._investigator.request_census()

    def preview(self, remedy: str, options: Options) -> Preview:
        return self._repairs.preview(remedy, options)

    def apply(
        self,
        remedy: str,
        options: Options,
        measure_s: float | None = None,
        cancel: threading.Event | None = None,
        progress: Progress | None = None,
    ) -> RemedyEvent:
        cancel, progress = cancel or threading.Event(), progress or (lambda text: None)
        return self._repairs.apply(remedy, options, measure_s, cancel, progress)

    def undo(self, remedy: str) -> RemedyEvent:
        return self._repairs.undo(remedy)

    def _start(self, what: str, work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                work()
            except psutil.NoSuchProcess:
                pass
            except Exception as error:
                self._journal.notice_once(f"Stopped following {what}: {error!r}")

        self._threads.append(threading.Thread(target=run, name=f"mlwatch {what}", daemon=True))
        self._threads[-1].start()

    def _repeat(self, what: str, work: Callable[[], float]) -> None:
        """`work` returns the time until it is to run again."""

        def run() -> None:
            while not self._stop.wait(min(work(), threading.TIMEOUT_MAX)):
                pass

        self._start(what, run)

    def _flush(self) -> float:
        self._journal.writer.flush()
        return FLUSH_S

    def _prune(self) -> float:
        library.prune()
        return PRUNE_S

    def _diagnose(self) -> float:
        started = time.thread_time()
        self.diagnosis, self._investigator.leads = diagnose_with_leads(self.recording)
        # While a job is young, every second of delay shows.
        share = DIAGNOSIS_CPU_SHARE * (4 if self.recording.duration_s < 30 else 1)
        return max(DIAGNOSE_S, (time.thread_time() - started) / share)

    def _automate(self) -> None:
        waiting, tried = list(self._automation.apply), set(self._automation.apply)
        while not self._stop.wait(PULSE_S):
            if self._connection.link is None:
                continue
            waiting = [name for name in waiting if not self._repairs.apply_when_ready(name)]
            for name in self._automation.called_for(self.diagnosis):
                if name not in tried:
                    tried.add(name)
                    self.apply(name, Options(), AUTO_MEASURE_S)

    def _supervise(self) -> None:
        over = False
        try:
            while not (over := self._ending.has_happened()) and not self._stop.wait(PULSE_S):
                self._connection.check_pulse()
            self._finish(over)
        finally:
            self._ending.close()
            self._journal.writer.close()
            self._ended.set()

    def _finish(self, job_is_over: bool) -> None:
        link = self._connection.link
        if link and job_is_over:
            link.closed.wait(1)  # its last words may still be on their way
        elif link and time.monotonic() - link.heard_at < 1:
            with contextlib.suppress(LinkClosed, ProbeError, TimeoutError):
                self._investigator.cite(link, diagnose_with_leads(self.recording)[1])
        self._stop.set()
        if link:
            link.close()
        self._investigator.close()
        deadline = time.monotonic() + 2
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        now = self._journal.now()
        detached = End(t=now, how="detached", detail="mlwatch left, and the job ran on.")
        end = self._ending.describe(now) if job_is_over else detached
        self._journal.add(end)
        self.diagnosis = diagnose_with_leads(self.recording)[0]
