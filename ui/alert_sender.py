"""Send a live job's alarms to the addresses in the preferences."""

from __future__ import annotations

import threading
from functools import partial

from PySide6.QtCore import QObject, Signal

from mlwatch.errors import MlwatchError
from mlwatch.guard import addresses, board
from mlwatch.guard.alerts import Alerts
from mlwatch.guard.news import Alert, News
from mlwatch.ui import background
from mlwatch.ui.job import Job


class _Senders:
    """Sends alerts to the addresses currently in the preferences.

    One instance serves the whole program, so that an alert outlasts its tab.
    """

    def __init__(self) -> None:
        self._urls: list[str] = []
        self._alerts: Alerts | None = None
        self._lock = threading.Lock()
        self.troubles: list[str] = []

    def send(self, pid: int | None, alerts: list[Alert]) -> None:
        posted = board.read().get(pid or 0)
        if posted and posted.sends_alerts:  # `mlwatch watch` has the job too
            return
        with self._lock:
            urls, problem = addresses.read()
            if urls != self._urls:
                earlier, self._alerts = self._alerts, Alerts(urls, self.troubles.append)
                self._urls = urls
                if earlier:
                    threading.Thread(target=earlier.close, daemon=True).start()
            for alert in alerts:
                if self._alerts:
                    self._alerts.send(alert)
        if problem:  # only now, so that one bad line does not silence the other addresses
            raise problem


_SENDERS = _Senders()


class AlertSender(QObject):
    failed = Signal(str)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._job, self._news = job, News(job.recording)
        job.changed.connect(self._look)

    def _look(self) -> None:
        while _SENDERS.troubles:
            self.failed.emit(_SENDERS.troubles.pop(0))
        if alerts := self._news.take(self._job.diagnosis):
            header = self._job.recording.main.header
            pid = None if header.host else header.pid
            work = partial(_SENDERS.send, pid, alerts)
            background.start(self, work, background.ignore, self._fail)

    def _fail(self, error: MlwatchError) -> None:
        self.failed.emit(f"{error.message} {error.hint}")
