"""The first tab: a picker of running jobs, and recent recordings."""

from __future__ import annotations

import shlex
import time
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QEvent, QObject, Qt, QTimer, Signal
from PySide6.QtGui import QHideEvent, QKeyEvent, QShowEvent
from PySide6.QtWidgets import QApplication, QLineEdit, QWidget

from mlwatch.analysis.status import job_name
from mlwatch.errors import InputError
from mlwatch.recording import library, open_recording
from mlwatch.ui import preferences
from mlwatch.ui.background import Reader
from mlwatch.ui.preferences_dialog import describe_library
from mlwatch.ui.table import Cell, Row, Table, figure_cell
from mlwatch.ui.theme import styled_font
from mlwatch.ui.widgets import STRETCH, ElidedLabel, Label, button, column, row

if TYPE_CHECKING:
    from mlwatch.sampling.processes import JobInfo

SCAN_MS = 2500
MOST_AUTOMATIC = 30
JOB_HEADINGS = ("PID", "Script", "Framework", "RSS", "GPU memory", "Age", "User", "Command")
NO_JOBS = (
    "No TensorFlow or PyTorch job is running. Start one and it appears here, "
    "or try `mlwatch demo` in a terminal."
)


class StartPage(QWidget):
    attach_wanted = Signal(int)
    file_wanted = Signal(object)
    failed = Signal(object)

    def __init__(self, *buttons: QWidget) -> None:
        super().__init__()
        self._jobs: list[JobInfo] | None = None
        self._job_reader: Reader[list[JobInfo]] = Reader(self, self._take_jobs, self.failed.emit)
        self._file_reader: Reader[tuple[list[Row], str]] = Reader(
            self, self._take_files, self.failed.emit
        )
        self.search = QLineEdit(placeholderText="Search, or type a PID", clearButtonEnabled=True)
        self.search.setAccessibleName("Search the running jobs")
        self.search.textChanged.connect(self._filter)
        self.search.returnPressed.connect(self._attach)
        self.search.installEventFilter(self)
        self.jobs = Table("Running jobs", JOB_HEADINGS, stretch=7, numeric=(0, 3, 4, 5), sort=3)
        self.jobs.opened.connect(self._attach)
        self.attach_button = button("Attach", self._attach, primary=True)
        headings = ("Job", "Recording", "Changed", "Size", "Folder")
        self.files = Table("Recent recordings", headings, stretch=4, numeric=(2, 3), sort=2)
        self.files.opened.connect(self.file_wanted)
        self.usage = ElidedLabel(tone="muted")
        for table in (self.jobs, self.files):
            table.setObjectName("boxed")
        heading = styled_font(1.35, bold=True)
        layout = column(
            row(Label("Running jobs", font=heading), STRETCH),
            row(self.search, self.attach_button),
            self.jobs,
            row(
                Label("Recordings", font=heading), self.usage, *buttons, margins=(0, 6), spacing=10
            ),
            self.files,
            margins=(28, 18),
            spacing=8,
        )
        layout.setStretch(2, 3)
        layout.setStretch(4, 2)
        self.setLayout(layout)
        self._timer = QTimer(self, interval=SCAN_MS)
        self._timer.timeout.connect(self.refresh)
        self._filter()

    def refresh(self) -> None:
        self._job_reader.request(_running_jobs)
        self._file_reader.request(partial(_recordings, preferences.recent_files()))

    def showEvent(self, event: QShowEvent) -> None:
        self._timer.start()
        QTimer.singleShot(0, self, self._refresh_if_shown)

    def _refresh_if_shown(self) -> None:
        if self.isVisible():
            self.refresh()

    def hideEvent(self, event: QHideEvent) -> None:
        self._timer.stop()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """The arrow keys move through the jobs while the search has the focus."""
        arrow = isinstance(event, QKeyEvent) and event.key() in (Qt.Key.Key_Up, Qt.Key.Key_Down)
        if arrow and event.type() == QEvent.Type.KeyPress:
            QApplication.sendEvent(self.jobs, event)
            return True
        return False

    def _take_jobs(self, jobs: list[JobInfo]) -> None:
        self._jobs = jobs
        self._filter()

    def _take_files(self, found: tuple[list[Row], str]) -> None:
        self.files.fill(
            found[0], "Every session is recorded, and listed here. Or drop a file here."
        )
        self.usage.setText(found[1])

    def _typed_pid(self) -> int | None:
        text = self.search.text().strip()
        return int(text) if text.isdecimal() and len(text) < 10 else None

    def _filter(self) -> None:
        words = self.search.text().casefold().split()
        rows = [_job_row(job) for job in self._jobs or () if _matches(job, words)]
        pid = self._typed_pid()
        if pid is not None:
            absent = f"No listed job matches. Press Enter to attach to PID {pid} anyway."
        elif self._jobs is None:
            absent = "Looking for jobs…"
        else:
            absent = "No job matches the search." if self._jobs else NO_JOBS
        self.jobs.fill(rows, absent)
        if any(row.key == pid for row in rows):
            self.jobs.select(pid)
        elif self.jobs.current_key() is None:
            self.jobs.setCurrentIndex(self.jobs.model().index(0, 0))
        self.attach_button.setEnabled(bool(rows) or pid is not None)

    def _attach(self) -> None:
        pid = self.jobs.current_key() or self._typed_pid()
        if pid is not None:
            self.attach_wanted.emit(pid)


def _running_jobs() -> list[JobInfo]:
    from mlwatch.sampling.processes import list_jobs

    return list_jobs()


def _matches(job: JobInfo, words: list[str]) -> bool:
    fields = " ".join(map(str, (job.pid, job.script, job.user, *job.frameworks, *job.cmdline)))
    return all(word in fields.casefold() for word in words)


def _job_row(job: JobInfo) -> Row:
    cells = (
        Cell(str(job.pid), job.pid),
        job.script,
        ", ".join(job.frameworks),
        figure_cell(job.rss, "bytes"),
        figure_cell(job.gpu, "bytes"),
        figure_cell(job.age_s, "seconds"),
        job.user or "",
        Cell(shlex.join(job.cmdline), tone="muted"),
    )
    return Row(job.pid, cells)


@lru_cache(maxsize=4 * MOST_AUTOMATIC)
def _job_in(path: Path, inode: int) -> str:
    """`inode` tells a file from one that has replaced it."""
    try:
        return job_name(open_recording(path).header)
    except InputError:
        return "unreadable"


def _recordings(recent: list[Path]) -> tuple[list[Row], str]:
    rows = []
    for path in dict.fromkeys([*recent, *library.recordings()[:MOST_AUTOMATIC]]):
        with suppress(OSError):
            status = path.stat()
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(status.st_mtime))
            folder = "automatic" if library.is_own_name(path) else str(path.parent)
            size = figure_cell(status.st_size, "bytes")
            cells = (
                _job_in(path, status.st_ino),
                path.name,
                Cell(when, status.st_mtime),
                size,
                Cell(folder, tone="muted"),
            )
            rows.append(Row(path, cells))
    return rows, describe_library()[0]
