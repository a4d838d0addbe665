"""Time Python's garbage collections, and leave them to the job's own threads."""

from __future__ import annotations

import contextlib
import gc
import operator
from collections import deque
from functools import partial
from time import monotonic

from .atomic import ask, constant, item

MAX_WAITING = 50_000
DEFERRED = 100_003  # objects. No job would choose it, so it is known to be ours.


class Deferral:
    """Puts off garbage collections while the probe works, by raising the collector's threshold.

    A collection runs the job's finalizers in whichever thread makes one object too many, and they
    may be slow, or bound to their own thread.
    """

    def __init__(self) -> None:
        self._own = 0

    def begin(self) -> None:
        found = gc.get_threshold()[0]
        # The job may have read the raised limit, and put it back later.
        self._own = self._own if found == self._own + DEFERRED else found
        if 0 < self._own < DEFERRED:
            gc.set_threshold(self._own + DEFERRED)

    def end(self) -> None:
        """Restore the collector's threshold, unless the job has set another meanwhile."""
        if gc.get_threshold()[0] == self._own + DEFERRED:
            gc.set_threshold(self._own)


class CollectionTimer:
    """Times each garbage collection, with a callback made of built-in functions alone.

    Python code in the callback would also run the job's signal handlers, and whatever they raised,
    such as KeyboardInterrupt, would be swallowed.
    """

    def __init__(self) -> None:
        started = [0.0]
        # Each start and end as one complex number, which is nothing for the collector to track.
        self._times: deque[complex] = deque(maxlen=MAX_WAITING)
        on_start = ask(started.__setitem__, 0, ask(monotonic))
        on_stop = ask(self._times.append, ask(complex, item(constant(started), 0), ask(monotonic)))

        class Phases:
            """Turns the collector's call of `callback(phase, info)` into setting a property."""

            __add__, __sub__ = (
                staticmethod(partial(next, on_start)),
                staticmethod(partial(next, on_stop)),
            )
            start, stop = property(None, operator.add), property(None, operator.sub)

        self._callback = partial(setattr, Phases())

    def start(self) -> None:
        gc.callbacks.append(self._callback)

    def stop(self) -> None:
        with contextlib.suppress(ValueError):
            gc.callbacks.remove(self._callback)

    def take(self) -> list[tuple[float, float]]:
        """Return the start and end time of each garbage collection since the last call."""
        times = (self._times.popleft() for _ in range(len(self._times)))
        return [(each.real, each.imag) for each in times if each.real]

    def seconds_since(self, moment: float) -> float:
        """Return the seconds spent in garbage collections that have ended since `moment`.

        Collections that `take` has already returned are left out.
        """
        total = 0.0
        for each in reversed(self._times.copy()):
            if each.imag < moment:
                break
            total += each.imag - each.real if each.real else 0.0
        return total
