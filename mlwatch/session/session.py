"""One watched job: the threads that sample it, record it and diagnose it."""

from __future__ import annotations

import math
import subprocess
import threading
import time
from pathlib import Path

import psutil

from mlwatch.diagnosis import Diagnosis, diagnose, diagnose_job
from mlwatch.diagnosis.leads import Leads
from mlwatch.errors import AttachError
from mlwatch.recording import library
from mlwatch.recording.records import Note, RemedyEvent
from mlwatch.remedies import REMEDIES, Options, Preview
from mlwatch.sampling.journal import Journal
from mlwatch.session import launching
from mlwatch.session.automation import Automation
from mlwatch.session.crew import NO_RANKS, NO_RANKS_HINT, Crew, find_root
from mlwatch.session.joint_repairs import JointRepairs, in_force_on, why_incomplete
from mlwatch.session.member import Member
from mlwatch.session.opening import check_output, header_for, open_journal
from mlwatch.session.repairing import Progress
from mlwatch.session.threads import Threads

FLUSH_S = 0.4
PULSE_S = 0.2
PRUNE_S = 600.0
DIAGNOSE_S = 1.0
DIAGNOSIS_CPU_SHARE = 0.015
AUTO_MEASURE_S = 15.0
RANKS_WAIT_S = 30.0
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
        self._threads = threads = Threads(journal)
        self._stop, self._ended = threads.stop, threading.Event()
        self._crew = crew = Crew(process, journal, child, investigate)
        threads.repeat("the job's ranks", crew.look_for_ranks)
        threads.repeat("child processes", crew.sample_workers)
        threads.repeat("GPUs", crew.gpus.sample)
        threads.repeat("the recording", self._flush)
        threads.repeat("old recordings", self._prune)
        threads.repeat("the diagnosis", self._diagnose)
        if automation:
            threads.start("automatic remedies", self._automate)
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
        process = find_root(pid)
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
        return in_force_on(self._crew.trainers())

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
        """Why the first attempt to get in failed, if it did, in any of the job's processes."""
        crew, deadline = self._crew, time.monotonic() + RANKS_WAIT_S
        crew.surveyed.wait()
        while not crew.trainers() and time.monotonic() < deadline and not self.wait(PULSE_S):
            pass
        members = [*crew.members, *crew.departed]
        if not members:
            return AttachError(NO_RANKS, hint=NO_RANKS_HINT)
        for member in members:
            member.connection.settled.wait()
        return next((m.connection.error for m in members if m.connection.error), None)

    def close(self) -> None:
        """Stop watching. The job runs on, and remedies stay in force."""
        self._stop.set()
        self._ended.wait()

    def note(self, text: str) -> None:
        note = Note(t=self._journal.now(), text=text)
        for journal in dict.fromkeys([self._journal, *(m.journal for m in self._crew.members)]):
            journal.add(note)

    def request_census(self) -> None:
        for member in self._crew.members:
            member.investigator.request_census()

    def preview(self, remedy: str, options: Options, *, this_machine: bool = False) -> Preview:
        members = self._trainers()
        if refusal := why_incomplete(members, this_machine) if members else NO_RANKS:
            return Preview(remedy=REMEDIES[remedy], refusal=refusal)
        if len(members) == 1:
            return members[0].repairs.preview(remedy, options)
        return JointRepairs(members, remedy, options).preview()

    def apply(
        self,
        remedy: str,
        options: Options,
        measure_s: float | None = None,
        cancel: threading.Event | None = None,
        progress: Progress | None = None,
        *,
        this_machine: bool = False,
    ) -> RemedyEvent:
        """To all of the job's ranks, or to none. `this_machine` leaves out those on others."""
        cancel, progress = cancel or threading.Event(), progress or (lambda text: None)
        members = self._trainers()
        if not members:
            return self._no_ranks(remedy)
        for member in members:
            member.repairs.await_runtime(cancel)
        joint = JointRepairs(members, remedy, options)
        if refusal := why_incomplete(members, this_machine):
            return joint.record("refused", refusal)
        if len(members) == 1:
            return members[0].repairs.apply(remedy, options, measure_s, cancel, progress)
        return joint.apply(measure_s, cancel, progress)

    def undo(self, remedy: str) -> RemedyEvent:
        members = self._trainers()
        if len(members) > 1:
            return JointRepairs(members, remedy, Options()).undo()
        return members[0].repairs.undo(remedy) if members else self._no_ranks(remedy)

    def _trainers(self) -> list[Member]:
        self._crew.surveyed.wait()
        return self._crew.trainers()

    def _no_ranks(self, remedy: str) -> RemedyEvent:
        event = RemedyEvent(t=self._journal.now(), remedy=remedy, state="failed", detail=NO_RANKS)
        self._journal.add(event)
        return event

    def _flush(self) -> float:
        self._journal.writer.flush()
        return FLUSH_S

    def _prune(self) -> float:
        library.prune()
        return PRUNE_S

    def _diagnose(self) -> float:
        started = time.thread_time()
        self.diagnosis, leads = diagnose_job(self.recording)
        members = self._crew.members
        for member in members:
            member.investigator.leads = leads.get(member.process.pid, Leads())
        # While a job is young, every second of delay shows.
        share = DIAGNOSIS_CPU_SHARE * (4 if self.recording.main.duration_s < 30 else 1)
        share *= math.sqrt(max(len(members), 1))
        return max(DIAGNOSE_S, (time.thread_time() - started) / share)

    def _automate(self) -> None:
        waiting, tried = list(self._automation.apply), set(self._automation.apply)
        while not self._stop.wait(PULSE_S):
            members = self._trainers()
            if not members or any(member.connection.link is None for member in members):
                continue
            waiting = [name for name in waiting if not self._apply_when_ready(name)]
            for name in self._automation.called_for(self.diagnosis):
                if name not in tried:
                    tried.add(name)
                    self.apply(name, Options(), AUTO_MEASURE_S)

    def _apply_when_ready(self, name: str) -> bool:
        """The same command starts the ranks of every machine, so this one's are enough."""
        members = self._trainers()
        if why_incomplete(members, True) or not all(m.repairs.is_ready_for(name) for m in members):
            return False
        if len(members) == 1:
            members[0].repairs.apply_at_once(name)
        else:
            self.apply(name, Options(), this_machine=True)
        return True

    def _supervise(self) -> None:
        try:
            while not self._crew.has_ended() and not self._stop.wait(PULSE_S):
                pass
            self._stop.set()
            self._threads.join(time.monotonic() + 2)
            self._crew.leave(lambda: diagnose_job(self.recording)[1])
            self.diagnosis = diagnose(self.recording)
        finally:
            self._journal.writer.close()
            self._ended.set()
