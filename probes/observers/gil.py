"""Let stack samples land in short runs of Python code, by shortening the GIL's interval.

The probe gets the GIL when the job lets go of it, or else after the switch interval of 5 ms. So a
sample that is due during a shorter run of Python would land in the op that follows. Where that
happens, the interval is shortened for the few milliseconds up to each sample.
"""

from __future__ import annotations

import sys

SHORT_INTERVAL_S = 0.000173  # no job would choose it, so it is known to be ours
LATE_S = 0.0015  # a wait for the socket is itself rounded up to a millisecond
LEAST_LATE_SHARE, MEMORY, FORGETTING = 0.08, 0.02, 0.001
LONGEST_RUN_UP_S = 0.012


class SwitchInterval:
    def __init__(self) -> None:
        self._own = sys.getswitchinterval()
        self._late_share = self._late_anyway_share = 0.0
        self.is_short = False

    def needs_shortening(self, lateness_s: float) -> bool:
        """Note how late a sample was, and return whether the switch interval should be shortened.

        A sample late by the whole interval means a long run of Python, which is seen anyway.
        """
        was_held_up = LATE_S < lateness_s < self._own
        if self.is_short:
            # A machine that is slow to wake a thread is so at any interval.
            self._late_anyway_share += MEMORY * (was_held_up - self._late_anyway_share)
            return False
        self._late_share += MEMORY * (was_held_up - self._late_share)
        self._late_anyway_share *= 1 - FORGETTING
        return self._late_share - self._late_anyway_share > LEAST_LATE_SHARE

    def shorten(self) -> None:
        self.restore()
        self._own, self.is_short = sys.getswitchinterval(), True
        sys.setswitchinterval(min(SHORT_INTERVAL_S, self._own))

    def restore(self) -> None:
        """Restore the job's switch interval, unless the job has set another meanwhile."""
        self.is_short = False
        if abs(sys.getswitchinterval() - SHORT_INTERVAL_S) < 1.5e-6:
            sys.setswitchinterval(self._own + 5e-7)  # which is cut to whole microseconds
