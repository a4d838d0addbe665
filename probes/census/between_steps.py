"""Have the job's own thread do some work, a little after each step."""

from __future__ import annotations

from collections.abc import Iterator
from time import monotonic, thread_time

from ..core.component import Component
from ..core.context import Context, Task
from ..core.steps import NO_CLOCK
from ..core.waiting import users_threads_wait

SHORTEST_SLICE_S, LONGEST_SLICE_S, SHARE_OF_STEP = 0.004, 0.02, 0.05
CHECK_EVERY_S = 0.0003
LONGEST_WAIT_S = 20.0


def step_timeout_s(step_s: float) -> float:
    """How long to wait for the end of a step."""
    return min(1 + 3 * step_s, LONGEST_WAIT_S)


class BetweenSteps(Component):
    title = "the details of tensors"

    def __init__(self, context: Context, work: Iterator[None]) -> None:
        super().__init__(context)
        self.cpu_s = 0.0
        self._work, self._busy = work, False
        self._progress_at = monotonic()

    def run(self) -> Task:
        """Yield, in the probe's thread, until the work is done or no step comes to do it."""
        if self.steps.clock == NO_CLOCK or self.steps.is_silent(monotonic()):
            return
        self.after_each_step(self._on_step)
        timeout = step_timeout_s(self.steps.duration)
        try:
            while self._busy or (self.active and monotonic() < self._progress_at + timeout):
                yield min(max(self.steps.duration, 0.01), 0.1)
        finally:
            self.remove()

    def _on_step(self) -> None:
        if self._busy:
            return
        self._busy, started, cpu_at = True, monotonic(), thread_time()
        slice_s = min(max(SHARE_OF_STEP * self.steps.duration, SHORTEST_SLICE_S), LONGEST_SLICE_S)
        try:
            while monotonic() < started + slice_s and users_threads_wait():
                check_at = monotonic() + CHECK_EVERY_S
                while (now := monotonic()) < check_at:
                    next(self._work)
                    self._progress_at = now
        except StopIteration:
            self.remove()
        finally:
            spent_s = thread_time() - cpu_at
            self.cpu_s += spent_s
            self.context.budget.lent_s += spent_s
            self._busy = False
