"""The dialog for the theme, editor, notifications, alerts and automatic recordings."""

from __future__ import annotations

from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QComboBox, QDialog, QFormLayout, QLineEdit, QWidget

from mlwatch.errors import MlwatchError
from mlwatch.guard import addresses
from mlwatch.recording import library
from mlwatch.ui import background, preferences
from mlwatch.ui.theme import CHOICES, theme
from mlwatch.ui.widgets import STRETCH, Label, button, column, row
from mlwatch.units import format_bytes, parse_size


class PreferencesDialog(QDialog):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Preferences")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setMinimumSize(580, 350)
        self.theme = QComboBox()
        self.theme.addItems([choice.title() for choice in CHOICES])
        self.theme.setCurrentText(theme().choice.title())
        self.editor = QLineEdit(preferences.editor())
        self.editor.setPlaceholderText("Automatic, or such as: code --goto {file}:{line}")
        self.notify = QCheckBox("&Notify me of a new alarm")
        self.notify.setChecked(preferences.notifies())
        self.alerts = QLineEdit(placeholderText="A webhook, or slack://…, discord://…, mailto://…")
        self.alerts.setEchoMode(QLineEdit.EchoMode.PasswordEchoOnEdit)
        self.alerts.setEnabled(False)
        self._shown_alerts = ""
        self.values = QCheckBox("Record the &loss and metrics of jobs that I pick")
        self.values.setChecked(preferences.records_values())
        self.cap = QLineEdit()
        self.cap.setEnabled(False)
        self._shown_cap = ""
        self.usage = Label(tone="muted", wrap=True)
        self.usage.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.problem = Label(tone="critical", wrap=True)
        form = QFormLayout()
        form.addRow("&Theme", self.theme)
        form.addRow("&Editor", self.editor)
        form.addRow("", self.notify)
        form.addRow("Send &alerts to", self.alerts)
        form.addRow("", self.values)
        form.addRow("Size &cap", self.cap)
        form.addRow("", self.usage)
        self.save_button = button("Save", self._save, primary=True)
        self.save_button.setDefault(True)
        buttons = row(STRETCH, button("Cancel", self.reject), self.save_button)
        self.setLayout(column(form, self.problem, STRETCH, buttons, margins=(18, 16)))
        background.start(
            self, lambda: (library.describe(), library.cap()), self._show_library, self._fail
        )
        background.start(self, addresses.read, self._show_alerts, self._fail)

    def _show_alerts(self, saved: addresses.Saved) -> None:
        if saved.problem:
            self._fail(saved.problem)
        self._shown_alerts = " ".join(saved.urls)
        self.alerts.setText(self._shown_alerts)
        self.alerts.setEnabled(True)

    def _show_library(self, described: tuple[str, int]) -> None:
        usage, cap = described
        self.usage.setText(
            f"{usage} They are in {library.folder()}. Above the cap the oldest are deleted; "
            "a file that you saved never is."
        )
        self.cap.setText(format_bytes(cap).replace(",", ""))
        self.cap.setEnabled(True)
        self._shown_cap = self.cap.text()

    def _save(self) -> None:
        cap = None if self.cap.text() == self._shown_cap else self.cap.text()
        urls = None if self.alerts.text() == self._shown_alerts else self.alerts.text().split()
        if cap is None and urls is None:
            self._finish(None)
        else:
            work = partial(_store, cap, urls, self._shown_alerts.split())
            background.start(self, work, self._finish, self._fail, must_finish=True)

    def _finish(self, _: None) -> None:
        choice = CHOICES[self.theme.currentIndex()]
        preferences.set_choices(
            theme=choice, editor_command=self.editor.text().strip(), notify=self.notify.isChecked()
        )
        preferences.set_records_values(self.values.isChecked())
        theme().choose(choice)
        self.accept()

    def _fail(self, error: MlwatchError) -> None:
        self.problem.say(f"{error.message} {error.hint}")


def _store(cap: str | None, urls: list[str] | None, shown_urls: list[str]) -> None:
    size = None if cap is None else parse_size(cap)
    if urls is not None:
        addresses.save(urls, instead_of=shown_urls)
    if size is not None:
        library.set_cap(size)
