"""Turn the ticks of many possible clocks into one series of steps.

Ticks come from the job's threads, so this is the hot path: no locks, and no I/O.
"""

from __future__ import annotations

import _thread
from collections import deque
from collections.abc import Callable, Hashable
from time import monotonic

from .frames import Site, user_site

# The best first. A clock gives way at once to a better one, and to a worse one after a silence.
CLOCKS = (
    "mlwatch.step()",
    "Keras batch",
    "optimizer step",
    "Session.run",
    "gradient",
    "Keras inference batch",
    "tf.function call",
    "model call",
)
MARKER, KERAS, OPTIMIZER, SESSION, GRADIENT, KERAS_INFERENCE, FUNCTION, MODEL = range(len(CLOCKS))
NO_CLOCK = len(CLOCKS)
SILENCE_S = 30.0
SILENT_STEPS = 20
MAX_UNSENT = 50_000


class Steps:
    def __init__(self) -> None:
        self.clock = NO_CLOCK
        self.site: Site | None = None
        self.thread: int | None = None
        self.count = 0
        self.dropped = 0
        self.unsent: deque[tuple[float, float]] = deque()
        # Run in the job's own thread, right after a step. Replaced, never changed in place.
        self.after_step: tuple[Callable[[], None], ...] = ()
        self._source: Hashable = None
        self._last = 0.0
        self.duration = 0.0
        self._rivals: dict[Hashable, float] = {}

    def tick(self, clock: int, source: Hashable = None) -> None:
        """`source` tells apart the optimizers or call sites that tick within one step."""
        now = monotonic()
        if clock != self.clock:
            if clock < self.clock or self.is_silent(now):
                self._follow(clock, source, now)
            return
        if source != self._source:
            # A rival takes over when it ticks twice while the present source does not.
            earlier = self._rivals.get(source)
            if earlier is None:
                if len(self._rivals) < 64:
                    self._rivals[source] = now
                return
            self._follow(clock, source, earlier)
        self._rivals.clear()
        self.duration, self._last = now - self._last, now
        self.count += 1
        if len(self.unsent) < MAX_UNSENT:
            self.unsent.append((now, self.duration))
        else:
            self.dropped += 1
        for action in self.after_step:
            action()

    def is_silent(self, now: float) -> bool:
        return now - self._last > max(SILENCE_S, SILENT_STEPS * self.duration)

    def _follow(self, clock: int, source: Hashable, now: float) -> None:
        self.clock, self._source, self._last = clock, source, now
        self.site, self.thread = user_site(), _thread.get_ident()

    def subscribe(self, action: Callable[[], None]) -> None:
        self.after_step = (*self.after_step, action)

    def unsubscribe(self, action: Callable[[], None]) -> None:
        self.after_step = tuple(each for each in self.after_step if each != action)

    def forget(self) -> None:
        """The hooks are gone, so the time until the next tick would not be one step."""
        self.clock, self.thread = NO_CLOCK, None
        self.unsent.clear()
