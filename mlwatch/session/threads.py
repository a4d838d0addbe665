"""Run each data source in a thread, so that one that hangs or fails costs only its own series."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

import psutil


class Threads:
    def __init__(self, notice: Callable[[str], None]) -> None:
        self.stop = threading.Event()
        self._notice = notice
        self._threads: list[threading.Thread] = []

    def start(self, what: str, work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                work()
            except psutil.NoSuchProcess:
                pass
            except Exception as error:
                self._notice(f"Stopped watching {what}: {error!r}")

        thread = threading.Thread(target=run, name=f"mlwatch {what}", daemon=True)
        thread.start()
        self._threads.append(thread)

    def repeat(self, what: str, work: Callable[[], float]) -> None:
        """Run `work` repeatedly in a thread. It returns the seconds until its next run."""

        def run() -> None:
            while not self.stop.wait(min(work(), threading.TIMEOUT_MAX)):
                pass

        self.start(what, run)

    def join(self, deadline: float) -> None:
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
