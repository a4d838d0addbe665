"""Watch a job on several machines as one session."""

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
from mlwatch.inspections import Arguments, Inspection
from mlwatch.recording.journal import Journal
from mlwatch.recording.records import Launcher, RemedyEvent
from mlwatch.remedies import Options, Preview
from mlwatch.repair.measuring import Applying
from mlwatch.repair.together import on_each
from mlwatch.repair.transaction import MACHINES, Transaction
from mlwatch.session.base import Session
from mlwatch.session.fleet.machine import Machine
from mlwatch.session.local.alarm_log import AlarmLog
from mlwatch.session.opening import check_output, open_journal
from mlwatch.session.options import DEFAULTS, WatchOptions
from mlwatch.session.remote.session import RemoteSession
from mlwatch.session.remote.ssh import Route

COPY_S = 0.3


class FleetSession(Session):
    """A session that joins the recordings of a job's machines into one.

    The recording's header names no process: every rank is stored as a member.
    """

    def __init__(
        self, machines: list[Machine], journal: Journal, scratch: Path, options: WatchOptions
    ) -> None:
        super().__init__(journal.writer, journal.notice_once, options)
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
        options: WatchOptions = DEFAULTS,
        terminal: Callable[[str], None] | None = None,
    ) -> FleetSession:
        """Attach to the job on each machine in turn, since each login may prompt.

        If one machine fails, the sessions already opened on the others are closed.
        """
        if output is not None:
            check_output(output, overwrite)
        origin, started_at = time.monotonic(), time.time()
        with ExitStack() as on_failure:
            scratch = Path(tempfile.mkdtemp(prefix="mlwatch."))
            on_failure.callback(shutil.rmtree, scratch, ignore_errors=True)
            sessions = []
            for number, (route, pid) in enumerate(places):
                path = scratch / f"{number}.mlwatch" if options.keep else None
                sessions.append(_Part.attach(route, pid, path, options=options, terminal=terminal))
                on_failure.callback(sessions[-1].close)
            names = ", ".join(route.host for route, _ in places)
            header = replace(sessions[0].recording.header, pid=0, host=names, started_at=started_at)
            journal = open_journal(header, output, overwrite, options.keep)
            on_failure.callback(journal.writer.close)
            journal.origin = origin
            journal.add(Launcher(t=0.0))
            taken = {0}
            machines = [Machine(session, journal, taken) for session in sessions]
            on_failure.pop_all()
        return cls(machines, journal, scratch, options)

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

    def wait_for_probe(self) -> AttachError | None:
        errors = on_each(self._machines, lambda machine: machine.session.wait_for_probe())
        self._copy()
        return next(filter(None, errors.values()), None)

    def note(self, text: str) -> None:
        self._everywhere(lambda session: session.note(text))

    def _inspect(self, inspection: Inspection, pid: int | None, arguments: Arguments) -> None:
        if pid is None:
            self._everywhere(lambda session: session.inspect(inspection.name, None, **arguments))
            return
        for machine in self._machines:
            for pid_there in (own for own, each in list(machine.members.items()) if each == pid):
                try:
                    machine.session.inspect(inspection.name, pid_there, **arguments)
                finally:
                    self._copy()
                return
        raise AttachError(f"Process {pid} is not watched.", hint="Choose another rank.")

    def _transaction(self, remedy: str, options: Options, these_only: bool = False) -> Transaction:
        return Transaction(self._machines, MACHINES, self._journal, remedy, options, these_only)

    def preview(self, remedy: str, options: Options, *, this_machine: bool = False) -> Preview:
        return self._transaction(remedy, options, this_machine).preview()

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
        applying = Applying(measure_s, cancel or threading.Event(), progress or (lambda text: None))
        event = self._transaction(remedy, options, this_machine).apply(applying)
        self._copy()
        return event

    def undo(self, remedy: str) -> RemedyEvent:
        event = self._transaction(remedy, Options()).undo()
        self._copy()
        return event


class _Part(RemoteSession):
    """One machine's session.

    It skips diagnosis, since the ranks of all machines are judged as one.
    """

    def _update_diagnosis(self) -> None:
        pass

    def _diagnose_last(self) -> None:
        pass
