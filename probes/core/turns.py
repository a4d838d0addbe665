"""A census and a line trace take turns.

A trace would blame the job's lines for what the census allocates.
"""

from __future__ import annotations

from collections.abc import Iterator
from time import monotonic


class Turns:
    def __init__(self) -> None:
        self.counting = self.tracing = False

    def begin_traced_step(self) -> bool:
        """For the job's thread, which never waits. Returns whether the step may be traced."""
        # Each side claims its turn before it looks at the other's, so both cannot go ahead.
        self.tracing = True
        self.tracing = not self.counting
        return self.tracing

    def begin_census(self, patience_s: float) -> Iterator[float]:
        """For the probe's thread: yields until the traced step has ended, or time is up."""
        self.counting, deadline = True, monotonic() + patience_s
        while self.tracing and monotonic() < deadline:
            yield 0.01
