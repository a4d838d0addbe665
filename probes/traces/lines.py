"""Find the line that leaves memory behind where no Python object holds it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from time import monotonic
from types import FrameType
from typing import Any, Optional

from .. import dynamo, memory
from ..frames import Site, is_user_file, other_threads, outward, site_json, site_of, user_site
from .base import Trace

MOST_STEPS = 40
ENOUGH_S = 1.5
MOST_EVENTS = 20_000
MAX_LINES = 60
_Call = tuple[Site, Optional[Site]]  # a line, and the line that called its function


def _gauge(device: str) -> Callable[[], int] | None:
    if device != "cpu":
        index = int(device.rpartition(":")[2])
        if memory.cuda() is None:
            return None
        return lambda: int(memory.cuda_stats(index)["allocated_bytes"]["all"]["current"])
    started = monotonic()
    # The heap's own count is exact, but too slow to read where the heap is fragmented.
    if device == "cpu" and memory.heap() and monotonic() - started < 0.01:
        return lambda: (memory.heap() or (0, 0))[0]
    return (lambda: memory.resident() or 0) if memory.resident() else None


class LineTrace(Trace):
    title = "lines"

    def start(self, device: str) -> str | None:
        if dynamo.has_compiled():
            return "tracing would disturb torch.compile"
        # There, each trace event writes old values back into variables that threads share.
        if sys.version_info < (3, 11) and len(other_threads()) > 1:
            return "tracing is not safe beside other threads before Python 3.11"
        gauge = _gauge(device)
        if gauge is None:
            return "this device's memory cannot be read from inside the job"
        self._read = gauge
        self._open: dict[int, tuple[_Call, int]] = {}  # by frame, with the level before its line
        self._costs: dict[_Call, int] = {}
        self._started: set[Site] = set()
        self._steps = self._events = self._first_level = 0
        self._began = 0.0
        self._tracer = self._on_event
        self.after_each_step(self._on_step)
        return None

    def _on_step(self) -> None:
        if not self._began:
            self._begin()
            return
        self._steps += 1
        if self._steps >= MOST_STEPS or (self._steps >= 3 and monotonic() - self._began > ENOUGH_S):
            self._end()

    def _user_frames(self) -> list[FrameType]:
        return [f for f in outward(sys._getframe()) if is_user_file(f.f_code.co_filename)]

    def _begin(self) -> None:
        if sys.gettrace() is not None:
            self.remove()  # a debugger or a coverage tool is at work
            return
        self._began, self._first_level = monotonic(), self._read()
        for frame in self._user_frames():
            frame.f_trace = self._tracer
            self._open_line(frame, self._first_level)
        sys.settrace(self._tracer)

    def _end(self) -> None:
        level = self._read()
        for frame in self._user_frames():
            self._close_line(frame, level)
        self._switch_off()
        ranked = sorted(self._costs.items(), key=lambda item: -abs(item[1]))[:MAX_LINES]
        costs = [
            {
                "site": site_json(site),
                "caller": site_json(caller),
                "bytes": size,
                "spans_trace": site not in self._started,
            }
            for (site, caller), size in ranked
        ]
        self.result = {"steps": self._steps, "net_bytes": level - self._first_level, "costs": costs}
        self.remove()

    def _switch_off(self) -> None:
        if sys.gettrace() is self._tracer:
            sys.settrace(None)
        for frame in self._user_frames():
            if frame.f_trace is self._tracer:
                frame.f_trace = None

    def _on_event(self, frame: FrameType, event: str, _: Any) -> Any:
        if not self.active or self._events > MOST_EVENTS:
            # Only the traced thread can switch its own tracing off.
            self._switch_off()
            self.remove()
            return None
        if event == "call":
            return self._tracer if is_user_file(frame.f_code.co_filename) else None
        if event != "exception":
            self.guarded(self._on_line, frame, event)
        return self._tracer

    def _on_line(self, frame: FrameType, event: str) -> None:
        self._events += 1
        level = self._read()
        self._close_line(frame, level)
        if event == "line":
            self._started.add(site_of(frame))
            self._open_line(frame, level)

    def _open_line(self, frame: FrameType, level: int) -> None:
        caller = user_site(frame.f_back) if frame.f_back else None
        self._open[id(frame)] = (site_of(frame), caller), level

    def _close_line(self, frame: FrameType, level: int) -> None:
        opened = self._open.pop(id(frame), None)
        if opened:
            call, before = opened
            self._costs[call] = self._costs.get(call, 0) + level - before
