"""Time Python's garbage collections.

The callback is made of built-in functions alone. Python code there would run the job's signal
handlers too, and whatever they raised, such as KeyboardInterrupt, would be swallowed.
"""

from __future__ import annotations

import contextlib
import gc
import operator
from collections import deque
from functools import partial
from time import monotonic

from .atomic import ask, constant, item

MAX_WAITING = 50_000


class CollectionTimer:
    def __init__(self) -> None:
        started = [0.0]
        # Each start and end as one complex number, which is nothing for the collector to track.
        self._times: deque[complex] = deque(maxlen=MAX_WAITING)
        on_start = ask(started.__setitem__, 0, ask(monotonic))
        on_stop = ask(self._times.append, ask(complex, item(constant(started), 0), ask(monotonic)))

        class Phases:
            """The collector calls `callback(phase, info)`, which here sets one of these."""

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
        """The start and the end of each collection since the last call."""
        times = (self._times.popleft() for _ in range(len(self._times)))
        return [(each.real, each.imag) for each in times if each.real]

    def seconds_since(self, moment: float) -> float:
        """Of those that have ended since then, and have not been taken."""
        total = 0.0
        for each in reversed(self._times.copy()):
            if each.imag < moment:
                break
            total += each.imag - each.real if each.real else 0.0
        return total
