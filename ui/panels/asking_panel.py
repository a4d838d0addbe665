"""A panel whose button asks the job for something that takes a while, and may be refused."""

from __future__ import annotations

from functools import partial

from mlwatch.errors import MlwatchError
from mlwatch.ui import background
from mlwatch.ui.job import Job
from mlwatch.ui.panels.panel import Panel


class AskingPanel(Panel):
    inspection: str  # its name in `INSPECTIONS`

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.is_waiting, self.refusal = False, ""

    def ask(self) -> None:
        if self.job.session and self.job.live and not self.is_waiting:
            self.is_waiting, self.refusal = True, ""
            work = partial(self.job.session.inspect, self.inspection, self.job.shown.header.pid)
            background.start(self, work, self._answered, self._answered)
            self.refresh()

    def _answered(self, error: MlwatchError | None) -> None:
        self.is_waiting, self.refusal = False, error.message if error else ""
        self.refresh()
