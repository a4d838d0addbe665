"""Let a command handle signals for a while."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager


def numbers_of(*names: str) -> list[int]:
    """Return the numbers of the named signals, skipping any that this system lacks."""
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


@contextmanager
def handling(handler: Callable[[int], object], *names: str) -> Iterator[None]:
    """Call `handler` for the named signals while the block runs.

    A signal that is ignored, as under nohup, or that the caller handles, is left as it is.
    """
    with ExitStack() as stack:
        is_main = threading.current_thread() is threading.main_thread()
        for number in numbers_of(*names) if is_main else ():
            if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                previous = signal.signal(number, lambda caught, _: handler(caught))
                stack.callback(signal.signal, number, previous)
        yield
