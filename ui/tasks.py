"""Long work that the user started, shown in the status bar with a way to cancel it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from PySide6.QtCore import Signal

from mlwatch.errors import MlwatchError
from mlwatch.ui import background
from mlwatch.ui.background import Progress
from mlwatch.ui.widgets import ProgressRow

T = TypeVar("T")


class Tasks(ProgressRow):
    """Runs long tasks in the background, and shows the progress of the newest."""

    failed = Signal(object)
    said = Signal(str)
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.running: list[Progress] = []
        self.setMinimumWidth(480)

    def run(
        self,
        progress: Progress,
        work: Callable[[], T],
        done: Callable[[T], object],
        *,
        writes: bool = False,
    ) -> None:
        """Run `work` in the background, and pass its result to `done`.

        `done` is called even after a cancel that came too late, and can look at `progress`.
        """
        self.running.append(progress)
        self.follow(progress)
        self.changed.emit()
        succeed, fail = partial(self._succeed, progress, done), partial(self._fail, progress)
        background.start(self, work, succeed, fail, must_finish=writes)

    def cancel_all(self) -> None:
        for progress in self.running:
            progress.cancel.set()

    def _end(self, progress: Progress) -> None:
        self.running.remove(progress)
        self.follow(self.running[-1]) if self.running else self.finish()
        self.changed.emit()

    def _succeed(self, progress: Progress, done: Callable[[T], object], result: T) -> None:
        self._end(progress)
        done(result)

    def _fail(self, progress: Progress, error: MlwatchError) -> None:
        self._end(progress)
        if progress.cancel.is_set():
            self.said.emit("Cancelled.")
        else:
            self.failed.emit(error)
