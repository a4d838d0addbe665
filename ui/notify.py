"""Desktop notifications."""

from __future__ import annotations

import html
import shutil
import subprocess
from contextlib import suppress
from functools import partial

from PySide6.QtCore import QObject, QTimer
from PySide6.QtWidgets import QApplication, QSystemTrayIcon, QWidget

from mlwatch.ui import background

SHOWN_MS = 10_000


class Notifier(QObject):
    """Shows desktop notifications, through `notify-send` or else the system tray.

    It also makes the window ask for attention.
    """

    def __init__(self, window: QWidget) -> None:
        super().__init__(window)
        self._window = window
        self._tray: QSystemTrayIcon | None = None

    def notify(self, title: str, text: str) -> None:
        QApplication.alert(self._window)
        # Notification servers read the body as markup, and notify-send reads its backslashes.
        body = html.escape(text, quote=False)
        work = partial(_send, title, body.replace("\\", "\\\\"))
        background.start(self, work, partial(self._fall_back, title, body), background.ignore)

    def _fall_back(self, title: str, body: str, sent: bool) -> None:
        if not sent and QSystemTrayIcon.isSystemTrayAvailable():
            self._tray = self._tray or QSystemTrayIcon(self._window.windowIcon(), self)
            self._tray.show()
            self._tray.showMessage(title, body, QSystemTrayIcon.MessageIcon.Warning, SHOWN_MS)
            QTimer.singleShot(SHOWN_MS, self._tray.hide)


def _send(title: str, body: str) -> bool:
    if program := shutil.which("notify-send"):
        with suppress(OSError, ValueError, subprocess.TimeoutExpired):
            command = [program, "--app-name=mlwatch", "--icon=mlwatch", "--", title, body]
            return not subprocess.run(command, capture_output=True, timeout=10).returncode
    return False
