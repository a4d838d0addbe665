"""Tell an error of the job's signal handler from one of the probe's.

A handler runs wherever the main thread happens to be, which may be within a hook. What it raises
belongs to the job, such as the `TimeoutError` that ends a trial, and must reach it.
"""

from __future__ import annotations

import signal
from types import FrameType, TracebackType

from .frames import is_probe_file


def _was_given(frame: FrameType, caller: FrameType) -> bool:
    """Return whether `frame` was passed its caller's frame, as a signal handler is.

    Python gives a handler the frame that it interrupts, alone or within `*args`.
    """
    given = list(frame.f_locals.values())
    given += [each for value in given if type(value) is tuple and len(value) < 9 for each in value]
    return any(each is caller for each in given)


def raised_by_signal_handler(error: BaseException) -> bool:
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    functions = (getattr(each, "func", each) for each in handlers)  # through functools.partial
    codes = {getattr(each, "__code__", None) for each in functions}
    entry: TracebackType | None = error.__traceback__
    while entry is not None and (inner := entry.tb_next) is not None:
        frame = inner.tb_frame
        # A handler may be an object, or may have put another in its place before it raised.
        is_foreign = not is_probe_file(frame.f_code.co_filename)
        if frame.f_code in codes or (is_foreign and _was_given(frame, entry.tb_frame)):
            return True
        entry = inner
    return False


class Ignoring:
    """Suppresses errors like `contextlib.suppress`, but not those of the job's signal handlers.

    Use it in code that may run in the job's own thread.
    """

    def __init__(self, *kinds: type[Exception]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        return isinstance(error, self._kinds) and not raised_by_signal_handler(error)
