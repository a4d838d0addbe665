"""One watched job: the threads that sample it, record it and diagnose it."""

from __future__ import annotations

import math
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import psutil
from msgspec.structs import replace

from mlwatch.analysis.remedy_text import remedy_for
from mlwatch.diagnosis import Diagnosis, Finding, LiveDiagnosis, diagnose, diagnose_job
from mlwatch.diagnosis.leads import Leads
from mlwatch.diagnosis.ranks import part_of
from mlwatch.diagnosis.spans import is_brief_helper
from mlwatch.errors import AttachError
from mlwatch.recording import library
from mlwatch.recording.records import Note, RemedyEvent
from mlwatch.remedies import Options, Preview
from mlwatch.sampling.journal import Journal
from mlwatch.session import launching
from mlwatch.session.automation import Automation
from mlwatch.session.crew import NO_RANKS, NO_RANKS_HINT, Crew, find_root
from mlwatch.session.joint_repairs import JointRepairs, in_force_on, why_incomplete
from mlwatch.session.measuring import Errand, Progress
from mlwatch.session.member import Member
from mlwatch.session.opening import check_output, header_for, open_journal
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
        launch: launching.Launch | None = None,
        automation: Automation = NO_AUTOMATION,
        investigate: bool = True,
    ) -> None:
        self.pid, self.recording = process.pid, journal.recording
        self.child = launch.child if launch else None
        self.diagnosis = Diagnosis(state="looking", verdict="Still looking")
        self._journal, self._automation, self._launch = journal, automation, launch
        self._live_diagnosis = LiveDiagnosis(self.recording)
        self._threads = threads = Threads(journal)
        self._stop, self._ended = threads.stop, threading.Event()
        self._crew = crew = Crew(process, journal, launch, investigate)
        threads.repeat("the job's processes", crew.look_around)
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
        launch = launching.start(command)
        journal = open_journal(header_for(launch.process, command), output, overwrite)
        return cls(launch.process, journal, launch, automation)

    @property
    def ended(self) -> bool:
        return self._ended.is_set()

    @property
    def in_force(self) -> dict[str, str]:
        teams = reversed(self._crew.teams())
        return {name: text for team in teams for name, text in in_force_on(team).items()}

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
        while not crew.teams() and time.monotonic() < deadline and not self.wait(PULSE_S):
            pass
        members = [*crew.members, *crew.departed]
        if not members:
            return AttachError(NO_RANKS, hint=NO_RANKS_HINT)
        for member in members:
            member.connection.settled.wait()
        errors = [
            m.connection.error
            for m in members
            if not is_brief_helper(m.journal.recording, self.recording)
        ]
        return next(filter(None, errors), None)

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
        members = self._team_for(remedy)
        for member in members:
            member.repairs.await_runtime(threading.Event())
        if refusal := why_incomplete(members, this_machine) if members else NO_RANKS:
            return Preview(remedy=remedy_for(self.recording.main, remedy, options), refusal=refusal)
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
        errand = Errand(measure_s, cancel or threading.Event(), progress or (lambda text: None))
        return self._apply(self._team_for(remedy), remedy, options, errand, this_machine)

    def _apply(
        self,
        members: list[Member],
        remedy: str,
        options: Options,
        errand: Errand,
        this_machine: bool,
    ) -> RemedyEvent:
        if not members:
            return self._no_ranks(remedy)
        for member in members:
            member.repairs.await_runtime(errand.cancel)
        joint = JointRepairs(members, remedy, options)
        if refusal := why_incomplete(members, this_machine):
            return joint.record("refused", refusal)
        if len(members) == 1:
            return members[0].repairs.apply(remedy, options, errand)
        return joint.apply(errand)

    def undo(self, remedy: str) -> RemedyEvent:
        members = self._team_for(remedy)
        if len(members) > 1:
            return JointRepairs(members, remedy, Options()).undo()
        return members[0].repairs.undo(remedy) if members else self._no_ranks(remedy)

    def _team_for(self, remedy: str) -> list[Member]:
        """Of programs that run side by side, the one that has the remedy or the need for it."""
        self._crew.surveyed.wait()
        teams = self._crew.teams()
        having = [team for team in teams if remedy in in_force_on(team)]
        needing = [
            team for team in teams if any(f.remedy == remedy for f in self._findings_of(team))
        ]
        return next(iter(having + needing + teams), [])

    def _findings_of(self, team: list[Member]) -> list[Finding]:
        parts = [member.journal.recording for member in team]
        return [f for f in self.diagnosis.findings if part_of(self.recording, f) in parts]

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
        self.diagnosis, leads = self._live_diagnosis.update()
        members = self._crew.members
        for member in members:
            member.investigator.leads = leads.get(member.process.pid, Leads())
        # While a job is young, every second of delay shows.
        main = self.recording.main
        share = DIAGNOSIS_CPU_SHARE * (4 if main.duration_s - main.start_s < 30 else 1)
        share *= math.sqrt(max(len(members), 1))
        return max(DIAGNOSE_S, (time.thread_time() - started) / share)

    def _automate(self) -> None:
        tried: dict[Member, set[str]] = defaultdict(set)
        while not self._stop.wait(PULSE_S):
            for team in self._crew.teams():
                if all(member.connection.link for member in team):
                    done = set.intersection(*(tried[member] for member in team))
                    for name in self._automate_team(team, done):
                        for member in team:
                            tried[member].add(name)

    def _automate_team(self, team: list[Member], done: set[str]) -> Iterator[str]:
        """Yields each remedy that it has tried."""
        wanted = self._automation.apply
        for name in wanted:
            if name not in done and self._apply_when_ready(team, name):
                yield name
        diagnosis = replace(self.diagnosis, findings=self._findings_of(team))
        for name in dict.fromkeys(self._automation.called_for(diagnosis)):
            if name not in done and name not in wanted:
                errand = Errand(AUTO_MEASURE_S, urgent=True)
                self._apply(team, name, Options(), errand, this_machine=False)
                yield name

    def _apply_when_ready(self, team: list[Member], name: str) -> bool:
        """The same command starts the ranks of every machine, so this one's are enough."""
        if why_incomplete(team, True) or not all(m.repairs.is_ready_for(name) for m in team):
            return False
        if len(team) == 1:
            team[0].repairs.apply_at_once(name)
        else:
            self._apply(team, name, Options(), Errand(), this_machine=True)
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
            if self._launch:
                self._launch.withdraw_ticket()
            self._journal.writer.close()
            self._ended.set()
