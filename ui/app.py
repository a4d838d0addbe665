"""Starts Qt, and runs the window until it closes."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

from pyqtgraph.util.garbage_collector import GarbageCollector
from PySide6.QtCore import QMessageLogContext, QtMsgType, qInstallMessageHandler
from PySide6.QtWidgets import QApplication

from mlwatch.errors import ExitCode
from mlwatch.ui import preferences
from mlwatch.ui.main_window import MainWindow


def run_window(fill: Callable[[MainWindow], object], must_quit: Callable[[], bool]) -> None:
    qInstallMessageHandler(_explain_failed_start)
    application = QApplication(["mlwatch"])
    qInstallMessageHandler(None)
    application.setDesktopFileName("mlwatch")
    # Cycles are collected on this thread alone, since a widget may be destroyed on no other.
    collector = GarbageCollector(interval=0.5)
    collector.timer.timeout.connect(lambda: application.exit() if must_quit() else None)
    window = MainWindow()
    fill(window)
    window.show()
    application.exec()
    window.close()
    collector.timer.stop()
    preferences.save()


def _explain_failed_start(kind: QtMsgType, _: QMessageLogContext, message: str) -> None:
    """Print Qt's messages, and exit with advice on a fatal one.

    Qt would abort, with a core dump, as soon as this returned from a fatal message.
    """
    if kind != QtMsgType.QtFatalMsg:
        print(message, file=sys.stderr)
        return
    print(
        "mlwatch: Qt cannot open a window on this display.\n"
        "Check DISPLAY and QT_QPA_PLATFORM, and run `mlwatch doctor`.",
        file=sys.stderr,
        flush=True,
    )
    os._exit(ExitCode.BAD_INPUT)
