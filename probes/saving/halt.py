"""Hold the job's thread still while another thread writes its weights.

The job's signal handlers go on running meanwhile. If the job's thread did the writing, what they
raised could be swallowed by any library on the way. Here it gives the save up, and reaches the job.
"""

from __future__ import annotations

import gc
from collections.abc import Callable

from ..core.unpatched import allocate_lock

POLL_S = 0.1
GIVING_UP_S = 2.0  # for the writer to notice, and let go of the job's tensors


class Halt:
    def __init__(self) -> None:
        self.is_holding = self.has_writer = False
        self._over = allocate_lock()
        self._over.acquire()

    def hold(self, is_wanted: Callable[[], bool]) -> None:
        """Block the job's thread until `end` is called, or the save is no longer wanted."""
        collects = gc.isenabled()
        try:
            gc.disable()  # or the job's finalizers would run in the writer's thread
            self.is_holding = True
            while is_wanted() and not self._over.acquire(True, POLL_S):
                pass
        finally:
            self.is_holding = False
            if collects:
                gc.enable()
            if self.has_writer:
                self._over.acquire(True, GIVING_UP_S)

    def end(self) -> None:
        self.has_writer = False
        self._over.release()
