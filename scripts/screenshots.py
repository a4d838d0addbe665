"""Make the pictures in docs/images, from real sessions on the demo jobs.

    python scripts/screenshots.py [FOLDER]

It needs PyTorch and TensorFlow, and no display.
"""

from __future__ import annotations

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from PySide6.QtCore import QEventLoop, QTimer
from PySide6.QtWidgets import QApplication

from mlwatch.cli.demo import running_demo
from mlwatch.session.local import LocalSession
from mlwatch.ui.main_window import MainWindow
from mlwatch.ui.pages.job_page import JobPage
from mlwatch.ui.panels.remedy_dialog import RemedyDialog
from mlwatch.ui.theme import theme

IMAGES = Path(__file__).resolve().parent.parent / "docs" / "images"
PATIENCE_S = 180


def wait(condition: Callable[[], object]) -> None:
    deadline, loop = time.monotonic() + PATIENCE_S, QEventLoop()
    while True:
        QTimer.singleShot(300, loop.quit)
        loop.exec()
        if condition():
            return
        if time.monotonic() > deadline:
            raise TimeoutError("The session did not get as far as the picture needs.")


@contextmanager
def watching(demo: str, choice: str) -> Iterator[JobPage]:
    with running_demo(demo) as job, closing(LocalSession.attach(job.pid)) as session:
        window = MainWindow()
        theme().choose(choice)
        window.resize(1280, 720)
        page = window.watch(session)
        window.show()
        wait(lambda: page.findings.source.isVisible() and session.recording.duration_s > 25)
        yield page
        window.close()


def save(page: JobPage, path: Path) -> None:
    page.window().grab().save(str(path), None, 0)
    print(path)


def apply_the_remedy(page: JobPage) -> None:
    page.findings.remedy_button.click()
    (dialog,) = page.findChildren(RemedyDialog)
    wait(dialog.apply_button.isEnabled)
    dialog.apply_button.click()
    wait(lambda: page.remedies.progress.isHidden() and not page.timeline.busy)
    wait(lambda: page.remedies.effect.rows)
    wait(lambda: not any(f.is_alarm and f.remedy for f in page.job.diagnosis.findings))


def main(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(XDG_CONFIG_HOME=home, XDG_DATA_HOME=home)
        os.environ.update(QT_QPA_PLATFORM="offscreen", QT_SCALE_FACTOR="1.5")
        QApplication([])
        with watching("running-loss", "light") as page:
            save(page, folder / "window.png")
        with watching("growing-graph", "dark") as page:
            apply_the_remedy(page)
            save(page, folder / "remedy.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else IMAGES)
