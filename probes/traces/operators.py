"""Trace a few steps with the framework's own profiler."""

from __future__ import annotations

import atexit
from collections.abc import Iterator
from time import monotonic
from typing import Any, NamedTuple

from ..core.component import Component, Refusal, describe
from ..core.context import FIRST_STEP_S, NO_STEP, Context, Task
from ..core.framework import stepping_framework
from ..core.peers import Request
from ..core.steps import NO_CLOCK

STEPS, ENOUGH_S = 5, 2.0
LEAST_WAIT_S, WAIT_STEPS = 10.0, 4
MAX_EVENTS = 30_000
AT_A_TIME = 500
MODULE = "mlwatch module: "  # begins the name of each span that the probe adds


class Event(NamedTuple):
    thread: str
    start_ns: int
    length_ns: int
    name: str
    module: str = ""  # where the profiler itself tells
    link: int = -1  # the same for a forward op and its gradient


class Profiler(Component):
    """The interface to a framework's profiler, which the job's thread starts and stops.

    It does both between steps.
    """

    title = "operators"
    is_running = False
    deadline = float("inf")
    problem: str | None = None

    def refusal(self) -> str | None:
        raise NotImplementedError

    def begin(self) -> None:
        """Start the framework's profiler, and set `is_running` once there is something to stop."""
        raise NotImplementedError

    def end(self) -> None:
        raise NotImplementedError

    def events(self) -> Iterator[Event]:
        raise NotImplementedError

    def is_safe_moment(self) -> bool:
        """Whether the calling thread may start or stop the profiler now."""
        return True

    def stop_if_overdue(self) -> None:
        """Stop the profiler after its deadline, in case no step comes, as during an evaluation."""
        if monotonic() > self.deadline and self.is_safe_moment():
            self.stop()

    def check_from_outside(self) -> None:
        """Stop the profiler if it is overdue. The probe's thread calls this."""
        self.stop_if_overdue()

    def stop_at_exit(self) -> None:
        """Stop the profiler at exit. One still running when Python ends crashes the process."""
        self.stop()

    def start(self, longest_s: float) -> None:
        self.deadline = monotonic() + longest_s
        atexit.register(self._at_exit)
        self.begin()

    def _at_exit(self) -> None:
        self.guarded(self.stop_at_exit)

    def stop(self, *_: Any, **__: Any) -> None:
        """Stop the profiler and remove its hooks, if it is running.

        This is also called before the job starts a profiler of its own, which would otherwise fail.
        """
        if self.is_running:
            self.is_running = False
            try:
                self.end()
            finally:
                atexit.unregister(self._at_exit)
                self.remove()

    def fail(self, error: Exception) -> None:
        self.problem = f"The profiler failed: {describe(error)}."
        try:
            self.stop()
        finally:
            super().fail(error)


def trace_operators(context: Context, request: Request) -> Task:
    steps = context.steps
    yield from context.await_first_step()
    framework = stepping_framework(steps.framework, lambda each: each.profiler)
    if framework is None:
        raise Refusal("The job has loaded neither PyTorch nor TensorFlow.")
    if steps.clock == NO_CLOCK:
        raise Refusal(NO_STEP)
    profiler: Profiler = framework.load(str(framework.profiler))(context)
    step_ends: list[float] = []
    yield from _profile_steps(profiler, step_ends)
    if len(step_ends) < 2:
        raise Refusal(profiler.problem or NO_STEP)
    table: dict[str, Any] = {}
    yield from _tabulate(profiler.events(), len(step_ends) - 1, table)
    length_s = step_ends[table["steps"]] - step_ends[0]
    context.outbox.record("OperatorTrace", t=step_ends[0], length_s=length_s, **table)


def _profile_steps(profiler: Profiler, ends: list[float]) -> Task:
    """Profile a few steps, adding to `ends` the profiler's start time and each step's end."""
    steps = profiler.steps
    wait_s = max(LEAST_WAIT_S, WAIT_STEPS * steps.duration)

    def on_step() -> None:
        if not profiler.is_safe_moment():
            return
        if not ends:
            profiler.problem = profiler.refusal()
            if profiler.problem:
                profiler.remove()
                return
            profiler.start(max(wait_s, WAIT_STEPS * steps.duration))
        ends.append(monotonic())
        if len(ends) > STEPS or ends[-1] - ends[0] > ENOUGH_S:
            profiler.stop()

    profiler.after_each_step(on_step)
    # The length of a step is not known until the second one has ended.
    give_up_at = monotonic() + (wait_s if steps.duration else FIRST_STEP_S)
    while profiler.active:
        if monotonic() > give_up_at and profiler.deadline == float("inf"):
            profiler.remove()
        profiler.check_from_outside()
        yield 0.02


def _tabulate(source: Iterator[Event], steps: int, table: dict[str, Any]) -> Task:
    """Fill `table` with the events, in columns.

    Each op gets its module and its own time, which leaves out the ops within it.
    """
    events: list[Event] = []
    for event in source:
        events.append(event)
        if len(events) % AT_A_TIME == 0:
            yield 0.002
    events.sort(key=lambda event: (event.start_ns, -event.length_ns))
    # Steps are alike, so as many whole ones are kept as fit. Otherwise each would look too short.
    fitting = min(steps, MAX_EVENTS * steps // max(len(events), 1))
    table.update(steps=max(fitting, 1), is_whole=fitting > 0)
    events = events[: len(events) * fitting // steps or MAX_EVENTS]
    numbers: dict[str, int] = {"": 0}
    columns: dict[str, list[int]] = {
        name: []
        for name in ("operators", "modules", "threads", "starts_us", "lengths_us", "own_us")
    }
    open_by_thread: dict[str, list[tuple[int, int, str]]] = {}
    linked: dict[int, str] = {}
    for index, event in enumerate(events):
        around = open_by_thread.setdefault(event.thread, [])
        while around and around[-1][0] <= event.start_ns:
            around.pop()
        is_module = event.name.startswith(MODULE)
        module = event.name[len(MODULE) :] if is_module else event.module
        module = module or (around[-1][2] if around else "") or linked.get(event.link, "")
        if module and event.link >= 0 and not is_module:
            linked[event.link] = module
        length = round(event.length_ns / 1000)
        if around:
            columns["own_us"][around[-1][1]] -= length
        around.append((event.start_ns + event.length_ns, index, module))
        texts = "" if is_module else event.name[:120], module[:120], event.thread[:60]
        figures = (event.start_ns - events[0].start_ns) // 1000, length, length
        row = *(numbers.setdefault(text, len(numbers)) for text in texts), *figures
        for column, value in zip(columns.values(), row):
            column.append(value)
        if index % AT_A_TIME == 0:
            yield 0.002
    table.update(columns, names=list(numbers))
