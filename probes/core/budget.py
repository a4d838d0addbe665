"""Measure what watching costs the job, and slow the routine work down when that is too much."""

from __future__ import annotations

from time import monotonic, thread_time
from typing import NamedTuple

from .outbox import Outbox

PERIOD_S = 5.0
# So that there are samples enough for a first verdict, nothing is held back for so long.
GRACE_S = 16.0
# Of one core, for samples, gauges and reports. Hooks and censuses come on top.
QUIET_SHARE, SUSPICIOUS_SHARE = 0.0015, 0.01
MOST_SLACK = 3.0


class Work(NamedTuple):
    most_factor: float = MOST_SLACK  # on its usual interval


ROUTINE = Work()
# A minute must give samples enough to know each share of time within 5 points.
EARLY_SAMPLES = Work(most_factor=2.0)
REPORTS = Work(most_factor=2.0)  # or a live view would lag


class Budget:
    """Tracks the probe's CPU time, and lengthens the intervals of routine work if it is too high.

    Only the probe's thread may use it, except for `lent_s`.
    """

    def __init__(self, outbox: Outbox) -> None:
        self._slack = 1.0  # the factor on the intervals of routine work
        self.lent_s = 0.0  # of the job's own threads, between steps
        self.requested_s = 0.0  # of this thread, on work that is paced by the monitor
        self._outbox = outbox
        self._began: float | None = None
        self._since = self._cpu_at = 0.0

    def interval_s(self, work: Work, usual_s: float) -> float:
        """Return `usual_s`, lengthened while the probe is over its CPU budget."""
        return usual_s * min(self._slack, work.most_factor)

    def return_to_full_rate(self) -> None:
        self._slack = 1.0

    def is_young(self, now: float) -> bool:
        return self._began is None or now - self._began < GRACE_S

    def review(self, now: float, *, is_watched: bool, is_suspect: bool, is_focused: bool) -> None:
        if not is_watched:
            self._began, self._slack = None, 1.0
        elif self._began is None:
            self._began = now
            self._restart()
        elif now - self._since >= PERIOD_S:
            own_s, seconds = thread_time() - self._cpu_at, now - self._since
            self._outbox.point("probe_cpu", round(100 * (own_s + self.lent_s) / seconds, 2))
            routine = max(own_s - self.requested_s, 0.0) / seconds
            excess = routine / (SUSPICIOUS_SHARE if is_suspect else QUIET_SHARE)
            if not (self.is_young(self._since) or is_focused):
                self._slack = min(max(self._slack * excess, 1.0), MOST_SLACK)
            self._restart()

    def _restart(self) -> None:
        self._since, self._cpu_at = monotonic(), thread_time()
        self.lent_s = self.requested_s = 0.0
