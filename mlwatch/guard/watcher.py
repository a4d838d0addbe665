"""Keep a session on each job that the finder brings."""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable

import psutil

from mlwatch.errors import MlwatchError
from mlwatch.guard import board
from mlwatch.guard.alerts import Alerts
from mlwatch.guard.finder import Finder
from mlwatch.recording.naming import job_name
from mlwatch.recording.records import End
from mlwatch.session.base import Session
from mlwatch.views.verdict import Verdict, verdict_of

TURN_S, BUSY_TURN_S = 2.0, 0.2


def _running_pids(session: Session) -> list[int]:
    processes = dict.fromkeys([session.recording, *session.recording.processes()])
    return [process.header.pid for process in processes if not process.latest(End)]


class Watcher:
    def __init__(
        self,
        finder: Finder,
        attach: Callable[[int], Session],
        alerts: Alerts,
        say: Callable[[str], None],
    ) -> None:
        self._finder, self._attach, self._alerts, self._say = finder, attach, alerts, say
        self._verdicts: dict[Session, Verdict | None] = {}
        self._refused: set[psutil.Process] = set()
        self._has_lost_one = False
        self._posted: list[board.Posted] = []

    @property
    def sessions(self) -> list[Session]:
        return list(self._verdicts)

    def run(self, stop: threading.Event) -> None:
        try:
            while not stop.wait(self.turn()):
                pass
        finally:
            self.close()

    def turn(self) -> float:
        """Review the jobs, attach to any new one, and return the seconds until the next turn."""
        if self._has_lost_one:
            # A session's parts refer to each other, and an idle watcher seldom collects by itself.
            gc.collect()
        self._has_lost_one = False
        self._review()
        self._refused = {process for process in self._refused if process.is_running()}
        taken = {pid for job in self._posted for pid in job.pids}
        taken |= {process.pid for process in self._refused} | board.read(others_only=True).keys()
        found = self._finder.new_jobs(taken)
        for process in found:
            self._begin(process)
            self._review()
        return BUSY_TURN_S if found else TURN_S

    def _begin(self, process: psutil.Process) -> None:
        try:
            session = self._attach(process.pid)
        except psutil.Error:  # it has just ended
            self._refused.add(process)
        except MlwatchError as error:
            self._refused.add(process)
            self._say(f"{error.message} {error.hint}")
        else:
            self._verdicts[session] = None
            self._alerts.follow(session)
            self._tell(session, f"Recording to {session.recording.path}")

    def _review(self) -> None:
        posted = []
        for session, earlier in list(self._verdicts.items()):
            has_ended = session.ended
            verdict = verdict_of(session.recording, session.diagnosis, live=not has_ended)
            if has_ended:
                del self._verdicts[session]
                self._has_lost_one = True
                self._tell(session, f"No longer watched. {verdict.text}")
                continue
            # An alarm's figures change every second.
            if verdict.tone != "muted" and verdict.tone != (earlier and earlier.tone):
                self._tell(session, verdict.text)
            self._verdicts[session] = earlier if verdict.tone == "muted" else verdict
            sends = self._alerts.has_receivers
            posted.append(board.Posted(_running_pids(session), *verdict, sends_alerts=sends))
        if posted != self._posted:
            self._posted = posted
            board.post(posted)

    def _tell(self, session: Session, text: str) -> None:
        header = session.recording.header
        self._say(f"{job_name(header)} (PID {header.pid}): {text}")

    def close(self) -> None:
        for session in self._verdicts:
            session.close()
        self._review()
