"""A page of the drawer. It reads the recording on a worker, and only while it is shown."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QFrame

from mlwatch.ui.background import Reader
from mlwatch.ui.job import Job


class Panel(QFrame):
    least_interval_s = 0.0  # between the refreshes that new data alone causes

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.setObjectName("sheet")
        self.job = job
        self._refreshed_at = 0.0
        self._reader: Reader[Any] = Reader(self, self.present, job.failed.emit)
        job.changed.connect(self._job_changed)
        job.rank_changed.connect(self.refresh)

    def query(self) -> Callable[[], Any]:
        """Return the function that a worker runs to read this panel's data."""
        raise NotImplementedError

    def present(self, result: Any) -> None:
        raise NotImplementedError

    def refresh(self) -> None:
        if self.isVisible() and not self.window().isMinimized():
            self._refreshed_at = time.monotonic()
            self._reader.request(self.query())

    def _job_changed(self) -> None:
        if not self.job.live or time.monotonic() - self._refreshed_at >= self.least_interval_s:
            self.refresh()

    def showEvent(self, event: QShowEvent) -> None:
        self.refresh()
