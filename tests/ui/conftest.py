import gc
import os

import pytest

os.environ["QT_QPA_PLATFORM"] = "offscreen"


@pytest.fixture
def open_window(qtbot, tmp_path, monkeypatch):
    """Opens main windows, with settings and recordings of this test's own."""
    from PySide6.QtCore import QCoreApplication, QEvent

    from mlwatch.ui import preferences
    from mlwatch.ui.main_window import MainWindow

    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    windows = []

    def opened():
        window = MainWindow()
        windows.append(window)
        if not preferences.layout("window"):
            window.resize(1280, 720)
        with qtbot.waitActive(window):
            window.show()
            window.activateWindow()
        return window

    gc.disable()  # as in the application: no other thread may collect a widget
    yield opened
    while windows:
        windows[-1].close()
        windows.pop().deleteLater()
    QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    preferences.save()
    gc.collect(1)
    gc.enable()


@pytest.fixture
def window(open_window):
    return open_window()


@pytest.fixture
def user(qtbot, window):
    from tests.ui.user import User

    return User(qtbot, window)


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Puts a program on PATH that writes its arguments, one a line, to the returned file."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def install(name):
        (folder / name).write_text(
            '#!/bin/sh\nprintf "%s\\n" "$@" > "$0.part" && mv "$0.part" "$0.arguments"\n'
        )
        (folder / name).chmod(0o755)
        return folder / f"{name}.arguments"

    return install
