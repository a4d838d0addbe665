"""Report how the process ends, when the interpreter exits by itself."""

from __future__ import annotations

import contextlib
import sys
import traceback

from .census import Censuses
from .core.context import Context
from .core.frames import is_user_file, site_json, site_of

_OUT_OF_MEMORY = ("MemoryError", "OutOfMemoryError", "ResourceExhaustedError")
_OUT_OF_MEMORY_TEXT = ("out of memory", "can't allocate memory", "not enough memory", "oom when")
MOST_CHARACTERS = 2000


def _shortened(text: str) -> str:
    """An error from within a graph gives its cause only after a long traceback of its own."""
    head, rest = text[: MOST_CHARACTERS // 2], text[MOST_CHARACTERS // 2 :]
    cause = rest.find("OOM when") if len(text) > MOST_CHARACTERS else -1
    return (text if cause < 0 else f"{head}\n...\n{rest[cause:]}")[:MOST_CHARACTERS]


def record_exit(context: Context, censuses: Censuses, rescue_to: str | None) -> None:
    outbox, error = context.outbox, getattr(sys, "last_value", None)
    # At a prompt, an exception does not end the process.
    if error is None or hasattr(sys, "ps1"):
        outbox.record("farewell")
        return
    text = _shortened(f"{type(error).__name__}: {error}")
    frames = list(traceback.walk_tb(error.__traceback__))
    stack = [
        site_json((frame.f_code.co_filename, line, site_of(frame)[2]))
        for frame, line in frames
        if is_user_file(frame.f_code.co_filename)
    ]
    out_of_memory = any(kind.__name__ in _OUT_OF_MEMORY for kind in type(error).__mro__) or any(
        phrase in text.lower() for phrase in _OUT_OF_MEMORY_TEXT
    )
    with contextlib.suppress(MemoryError):
        from .observers.stacks import frames_json, record_stacks

        failed = frames_json([(frame.f_code, line) for frame, line in frames])
        record_stacks(context, "failure", {"name": "MainThread", "frames": failed, "leads": True})
    if out_of_memory:
        for _ in censuses.take([frame for frame, _ in frames]):
            pass
    if out_of_memory and rescue_to:
        from .saving import rescue

        rescue(context, rescue_to, [frame for frame, _ in frames])
    outbox.record("farewell", exception=text, stack=stack, out_of_memory=out_of_memory)
