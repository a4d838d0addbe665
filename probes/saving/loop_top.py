"""Act in the job's own thread between two steps: when its loop goes back to its first line.

A step is counted at the optimizer's update, which a scheduler, a second optimizer or an average of
the weights may still follow. The next batch has not been drawn at the top of the loop, either.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from ..core.component import Component
from ..core.context import Context
from ..core.frames import is_probe_file, outward
from ..core.framework import FRAMEWORKS

MOST_TRIES = 4
_Jump = tuple[int, int]  # the height of a frame on the stack, and the instruction that it goes to


def _may_trace() -> bool:
    is_compiled = any(framework.active_compiler() for framework in FRAMEWORKS)
    # Before 3.11, each event copies a function's variables and writes them back.
    return sys.version_info >= (3, 11) and sys.gettrace() is None and not is_compiled


class LoopTop(Component):
    """Runs an action when the job's training loop next returns to its first line.

    It first traces one step, to learn which loop is the outermost that repeats.
    """

    title = "the job's loop"

    def __init__(
        self,
        context: Context,
        action: Callable[[bool], None],
        is_safe: Callable[[], bool],
        has_optimizer: bool,
    ) -> None:
        """Wait to call `action`, with True at the top of the loop.

        If the top cannot be found, `action` is called with False, right after a step is counted.
        """
        super().__init__(context)
        self._action, self._tracer, self._tries = action, self._on_event, 0
        self._is_safe, self._has_optimizer = is_safe, has_optimizer
        self._frames: dict[int, list[int]] = {}  # by id: height, offset at the step, last offset
        self._seen: set[_Jump] = set()
        self._awaited: _Jump | None = None
        self.after_each_step(self._on_step)

    def _on_step(self) -> None:
        if self._has_optimizer and self.steps.is_settling:
            return
        self._switch_off()
        self._awaited, self._seen = min(self._seen, default=None), set()
        self._tries += 1
        if self._tries > MOST_TRIES or not _may_trace():
            self._act(False)
            return
        frames = [f for f in outward(sys._getframe()) if not is_probe_file(f.f_code.co_filename)]
        self._frames = {id(f): [n, f.f_lasti, f.f_lasti] for n, f in enumerate(reversed(frames))}
        for frame in frames:
            frame.f_trace = self._tracer
        sys.settrace(self._tracer)

    def _switch_off(self) -> None:
        if sys.gettrace() is self._tracer:
            sys.settrace(None)
        for frame in outward(sys._getframe()):
            if frame.f_trace is self._tracer:
                frame.f_trace = None

    def _act(self, is_at_top: bool) -> None:
        self._switch_off()
        if self._is_safe():
            try:
                self._action(is_at_top)
            finally:
                self.remove()

    def _on_event(self, frame: FrameType, event: str, _: Any) -> Any:
        if not self.active:  # only the traced thread can switch its own tracing off
            self._switch_off()
        elif event == "line" and (known := self._frames.get(id(frame))):
            (height, at_step, last), known[2] = known, frame.f_lasti
            if frame.f_lasti < min(last, at_step):
                self._seen.add((height, frame.f_lasti))
                if self._awaited == (height, frame.f_lasti):
                    self.guarded(self._act, True)
        return self._tracer if self.active and event != "call" else None
