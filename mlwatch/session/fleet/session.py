"""One session over several machines."""

from __future__ import annotations

import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from mlwatch.diagnosis.postmortem import has_failed
from mlwatch.errors import AttachError
from mlwatch.recording.journal import Journal
from mlwatch.recording.records import Launcher, RemedyEvent
from mlwatch.remedies import Options, Preview
from mlwatch.repair.together import on_each
from mlwatch.session.base import Session
from mlwatch.session.fleet.machine import Machine
from mlwatch.session.fleet.remedies import JointRemedy
from mlwatch.session.local.alarm_log import AlarmLog
from mlwatch.session.opening import check_output, open_journal
from mlwatch.session.remote.session import RemoteSession
from mlwatch.session.remote.ssh import Route

COPY_S = 0.3


class FleetSession(Session):
    """Its header names no process: every rank is a member."""

    def __init__(self, machines: list[Machine], journal: Journal, scratch: Path) -> None:
        super().__init__(journal.writer, journal.notice_once)
        self._machines, self._journal, self._scratch = machines, journal, scratch
        self._alarms = AlarmLog(journal)
        self._copying = threading.Lock()
        self._start()

    @classmethod
    def attach(
        cls,
        places: Sequence[tuple[Route, int]],
        output: Path | None = None,
        overwrite: bool = False,
        *,
        investigate: bool = True,
        require_probe: bool = False,
        user_code: tuple[str, ...] = (),
        values: bool = True,
        keep: bool = True,
        terminal: Callable[[str], None] | None = None,
    ) -> FleetSession:
        """In turn, since each login may prompt. If one machine fails, the others are left."""
        if output is not None:
            check_output(output, overwrite)
        origin, started_at = time.monotonic(), time.time()
        with ExitStack() as on_failure:
            scratch = Path(tempfile.mkdtemp(prefix="mlwatch."))
            on_failure.callback(shutil.rmtree, scratch, ignore_errors=True)
            sessions = []
            for number, (route, pid) in enumerate(places):
                sessions.append(
                    _Part.attach(
                        route,
                        pid,
                        scratch / f"{number}.mlwatch" if keep else None,
                        investigate=investigate,
                        require_probe=require_probe,
                        user_code=user_code,
                        values=values,
                        keep=keep,
                        terminal=terminal,
                    )
                )
                on_failure.callback(sessions[-1].close)
            names = ", ".join(route.host for route, _ in places)
            header = replace(sessions[0].recording.header, pid=0, host=names, started_at=started_at)
            journal = open_journal(header, output, overwrite, keep)
            on_failure.callback(journal.writer.close)
            journal.origin = origin
            journal.add(Launcher(t=0.0))
            taken = {0}
            machines = [Machine(session, journal, taken) for session in sessions]
            on_failure.pop_all()
        return cls(machines, journal, scratch)

    def _copy(self) -> None:
        with self._copying:
            for machine in self._machines:
                machine.copy()
                if failure := machine.session.failure:
                    self.failure = self.failure or failure
            self._writer.flush()

    def _follow_job(self) -> None:
        while not all(m.session.ended for m in self._machines) and not self._stop.wait(COPY_S):
            self._copy()

    def _leave_job(self) -> None:
        on_each(self._machines, lambda machine: machine.session.close())
        self._copy()
        ends = [machine.end for machine in self._machines if machine.end]
        # Where a machine was lost, what became of the job is not known.
        if len(ends) == len(self._machines):
            telling = max(ends, key=lambda end: (has_failed(end), end.how == "detached", -end.t))
            self._journal.add(replace(telling, t=self.recording.duration_s))
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _update_diagnosis(self) -> None:
        super()._update_diagnosis()
        if not self._stop.is_set():  # the last diagnosis may be under way
            self._alarms.update(self.diagnosis.findings)

    def _diagnose_last(self) -> None:
        super()._diagnose_last()
        self._alarms.update(self.diagnosis.findings, is_last=True)

    @property
    def in_force(self) -> dict[str, str]:
        found = {}
        for name in dict.fromkeys(
            n for machine in self._machines for n in machine.session.in_force
        ):
            texts = {m.host: text for m in self._machines if (text := m.session.in_force.get(name))}
            partly = f"Only on {', '.join(texts)}. " if len(texts) < len(self._machines) else ""
            found[name] = partly + next(iter(texts.values()), "")
        return found

    def _everywhere(self, work: Callable[[RemoteSession], object]) -> None:
        try:
            running = [machine for machine in self._machines if not machine.session.ended]
            on_each(running or self._machines, lambda machine: work(machine.session))
        finally:
            self._copy()

    def _in_process(self, member: int, work: Callable[[RemoteSession, int], None]) -> None:
        for machine in self._machines:
            for pid in (pid for pid, each in list(machine.members.items()) if each == member):
                work(machine.session, pid)
                self._copy()
                return
        raise AttachError(f"Process {member} is not watched.", hint="Choose another rank.")

    def wait_for_probe(self) -> AttachError | None:
        errors = on_each(self._machines, lambda machine: machine.session.wait_for_probe())
        self._copy()
        return next(filter(None, errors.values()), None)

    def note(self, text: str) -> None:
        self._everywhere(lambda session: session.note(text))

    def request_census(self) -> None:
        self._everywhere(RemoteSession.request_census)

    def take_stacks(self) -> None:
        self._everywhere(RemoteSession.take_stacks)

    def trace_operators(self, pid: int) -> None:
        self._in_process(pid, RemoteSession.trace_operators)

    def find_peak(self, pid: int) -> None:
        self._in_process(pid, RemoteSession.find_peak)

    def take_segments(self, pid: int) -> None:
        self._in_process(pid, RemoteSession.take_segments)

    def save(self, pid: int, folder: str, overwrite: bool = False) -> None:
        self._in_process(pid, lambda session, own: session.save(own, folder, overwrite))

    def _joint(self, remedy: str) -> JointRemedy:
        return JointRemedy(self._machines, self._journal, remedy)

    def preview(self, remedy: str, options: Options, *, this_machine: bool = False) -> Preview:
        return self._joint(remedy).preview(options, these_only=this_machine)

    def apply(
        self,
        remedy: str,
        options: Options,
        measure_s: float | None = None,
        cancel: threading.Event | None = None,
        progress: Callable[[str], None] | None = None,
        *,
        this_machine: bool = False,
    ) -> RemedyEvent:
        joint, cancel = self._joint(remedy), cancel or threading.Event()
        event = joint.apply(options, measure_s, cancel, progress, these_only=this_machine)
        self._copy()
        return event

    def undo(self, remedy: str) -> RemedyEvent:
        event = self._joint(remedy).undo()
        self._copy()
        return event


class _Part(RemoteSession):
    """One machine's ranks are judged with all the others."""

    def _update_diagnosis(self) -> None:
        pass

    def _diagnose_last(self) -> None:
        pass
