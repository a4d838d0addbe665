"""Asks where the job is to save its weights, and says what came of it."""

from __future__ import annotations

import os
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QDialog, QFileDialog, QLineEdit, QWidget

from mlwatch.errors import MlwatchError
from mlwatch.recording.naming import own_host, process_name
from mlwatch.recording.records import Saved
from mlwatch.ui import background
from mlwatch.ui.job import Job
from mlwatch.ui.theme import SYMBOLS, styled_font
from mlwatch.ui.widgets import STRETCH, Label, button, column, row
from mlwatch.views.saves import describe_save

WHAT = (
    "The job writes its models, optimizers, step and random state between two steps, and waits "
    "while it does. A job that has hung is saved as it stands."
)


class SaveDialog(QDialog):
    def __init__(self, job: Job, parent: QWidget) -> None:
        super().__init__(parent)
        self._job, self._process = job, job.shown
        self._host = host = own_host(job.shown) or job.recording.header.host
        self.setWindowTitle("Save the weights")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setMinimumWidth(640)
        whose = f"{job.name} ({process_name(job.shown)})" if own_host(job.shown) else job.label
        title = Label(f"Save the weights of {whose}", font=styled_font(1.2, bold=True))
        self.folder = QLineEdit(placeholderText=f"A folder on {host}" if host else "A folder")
        self.folder.setAccessibleName("Folder")
        browse = button("&Browse…", self._browse)
        browse.setHidden(host is not None)
        self.overwrite = QCheckBox("&Replace files of the same names")
        self.outcome = Label(wrap=True)
        self.outcome.setMinimumHeight(self.fontMetrics().lineSpacing() * 5)
        self.outcome.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.save_button = button("&Save", self._save, primary=True)
        self.save_button.setDefault(True)
        self.setLayout(
            column(
                title,
                Label(WHAT, wrap=True),
                row(self.folder, browse),
                self.overwrite,
                self.outcome,
                row(STRETCH, button("Close", self.reject), self.save_button),
                margins=(18, 16),
                spacing=12,
            )
        )

    def _browse(self) -> None:
        dialog = QFileDialog(self, "Choose a folder", self.folder.text())
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.setFileMode(QFileDialog.FileMode.Directory)
        dialog.fileSelected.connect(self.folder.setText)
        dialog.open()

    def _save(self) -> None:
        typed, session = self.folder.text().strip(), self._job.session
        folder = typed if self._host else os.path.expanduser(typed)
        if not folder.startswith("/") or session is None:
            self.outcome.say(f"{SYMBOLS['warning']} Give the folder's absolute path.", "warning")
            return
        self.save_button.setEnabled(False)
        self.outcome.say("Waiting for the end of a step…", "muted")
        pid, overwrite = self._process.header.pid, self.overwrite.isChecked()
        work = partial(session.inspect, "save", pid, folder=folder, overwrite=overwrite)
        background.start(self, work, self._saved, self._failed)

    def _saved(self, _: None) -> None:
        self.save_button.setEnabled(True)
        if saved := self._process.latest(Saved):
            holders = ", ".join(each.holder for each in saved.files)
            self.outcome.say(f"{describe_save(saved)}\nSaved: {holders}.", "")

    def _failed(self, error: MlwatchError) -> None:
        self.save_button.setEnabled(True)
        self.outcome.say(f"{SYMBOLS['critical']} {error.message} {error.hint}", "critical")
