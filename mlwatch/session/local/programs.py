"""Choose which of a script's Pythons are worth watching. It may run thousands of tiny ones."""

from __future__ import annotations

import time
from collections.abc import Iterable

import psutil

from mlwatch.attach.link import has_probe
from mlwatch.system.launchers import frameworks_of

LEAST_AGE_S = 0.75


class Programs:
    def __init__(self) -> None:
        self.waiting: dict[psutil.Process, float] = {}  # with the time that each was first seen
        self._taken: set[psutil.Process] = set()

    def take_due(self, running: Iterable[psutil.Process]) -> dict[psutil.Process, bool]:
        """Return the processes to start watching, each with whether it already has a probe.

        No process is returned twice.
        """
        now = time.monotonic()
        seen = {each: self.waiting.get(each, now) for each in running if each not in self._taken}
        found = {}
        for process, since in seen.items():
            is_old = now - since >= LEAST_AGE_S
            # The first is waiting for the monitor.
            if (is_old or not self._taken) and has_probe(process):
                found[process] = True
            # One that has none is entered by ptrace, once it has shown that it is no brief helper.
            elif (is_old or frameworks_of(process.pid)) and not has_probe(process):
                found[process] = False
        self._taken.update(found)
        self.waiting = {each: since for each, since in seen.items() if each not in found}
        return found
