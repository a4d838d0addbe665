"""The probe's thread: it serves monitors, polls observers, and runs long work in slices."""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
from collections.abc import Callable, Generator
from time import monotonic
from typing import Any

from . import commands, exit_report, wire
from .census import Censuses
from .core import patching
from .core.component import describe
from .core.frames import site_json
from .core.outbox import Outbox
from .core.peers import Peer
from .core.server import Server
from .core.steps import CLOCKS, MARKER, NO_CLOCK, Steps
from .core.unpatched import allocate_lock, start_new_thread
from .observers import Observers
from .remedies import Remedies

# Long work: each `yield` gives the GIL back to the job, for at least that many seconds.
Task = Generator[float, None, None]
IDLE_S = 2.0
# Reports ride along with a stack sample, if one comes within the slack.
SEND_S, SEND_SLACK_S = 0.15, 0.225
HURRY_S = 0.01
ACTIVITY_S = 1.0
EXIT_WAIT_S = 2.0
MAX_NOTE = 2000
MAX_TASKS = 64
_loader: Any = __spec__.loader
_fork_guard = _loader.fork_guard


def _start_without_signals(work: Callable[[], None]) -> None:
    """A signal that the job blocks, to wait for it, would otherwise go to the new thread."""
    if not hasattr(signal, "pthread_sigmask"):
        start_new_thread(work, ())
        return
    faults = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSYS}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - faults)
    try:
        start_new_thread(work, ())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class Probe:
    def __init__(self) -> None:
        self.server = Server()
        self.outbox = Outbox()
        self.steps = Steps()
        self.observers = Observers(self)
        self.censuses = Censuses(self)
        self.remedies: Remedies = Remedies(self)
        self.listeners: list[Peer] = []
        self.focus_until = self.hurry_until = 0.0
        self.stopped = False
        self._tasks: dict[Task, float] = {}
        self._clock = NO_CLOCK
        self._send_at = self._activity_at = self._address_at = 0.0
        self._running = allocate_lock()
        self._running.acquire()
        _start_without_signals(self._run)

    def spawn(self, task: Task) -> None:
        if len(self._tasks) >= MAX_TASKS:
            raise RuntimeError("the probe has too much to do")
        self._tasks[task] = 0.0

    def mark_step(self) -> None:
        if self.listeners or self.steps.after_step:
            self.steps.tick(MARKER)

    def note(self, text: str) -> None:
        if self.listeners:
            self.outbox.record("Note", text=text[:MAX_NOTE])

    def _run(self) -> None:
        try:
            wake_at = 0.0
            while not self.stopped:
                ready = self.server.wait(wake_at - monotonic())
                with _fork_guard:
                    for peer, message in self.server.receive(ready):
                        commands.handle(self, peer, message)
                    wake_at = self._turn()
        except Exception:
            # The job's terminal is not ours to write to. The next attach starts afresh.
            self.stopped = True
            self.server.remove_address()
            self.server.close()
            with contextlib.suppress(Exception):
                self.remove_all()
        finally:
            self._running.release()

    def _turn(self) -> float:
        """Do what is due, and return the time at which more will be."""
        now = monotonic()
        self.listeners = [peer for peer in self.listeners if peer.connected]
        wake_at = min(now + IDLE_S, self.observers.poll(now), self._advance_tasks(now))
        if now >= self._send_at:
            self.send(now)
        if now >= self._address_at:
            self._address_at = now + IDLE_S
            self.server.restore_address()
        return min(wake_at, self._send_at + SEND_SLACK_S) if self.listeners else wake_at

    def _advance_tasks(self, now: float) -> float:
        for task, due in list(self._tasks.items()):
            if now >= due:
                try:
                    pause = next(task)
                    self._tasks[task] = monotonic() + pause
                except StopIteration:
                    del self._tasks[task]
                except Exception as error:
                    del self._tasks[task]
                    self.outbox.notice(f"A measurement failed: {describe(error)}")
        return min(self._tasks.values(), default=float("inf"))

    def send(self, now: float) -> None:
        steps, outbox = self.steps, self.outbox
        taken = steps.take()
        if taken and steps.clock not in (self._clock, NO_CLOCK):
            self._clock = steps.clock
            name, site = CLOCKS[steps.clock], site_json(steps.site)
            outbox.record("Clock", standing="clock", name=name, site=site, t=taken[0][0])
        # A monitor that has just come is waiting for its first steps.
        self.hurry_until = 0.0 if taken else self.hurry_until
        self._send_at = now + (HURRY_S - SEND_SLACK_S if now < self.hurry_until else SEND_S)
        if now >= self._activity_at or self.stopped:
            self._activity_at = now + ACTIVITY_S
            outbox.close_activities()
        messages = outbox.take()
        # Sent even when empty, as a sign of life.
        messages.append({"type": "steps", "steps": taken})
        if steps.dropped or outbox.dropped:
            messages.append({"type": "dropped", "count": steps.dropped + outbox.dropped})
            steps.dropped = outbox.dropped = 0
        if self.listeners:
            for frame in map(wire.encode, messages):
                for peer in self.listeners:
                    peer.send(frame)

    def forget_steps(self) -> None:
        self.steps.forget()
        self._clock = NO_CLOCK
        self.outbox.standing.clear()

    def remove_all(self) -> None:
        self.observers.remove()
        self.remedies.remove()

    def leave(self) -> None:
        """At exit. The thread must be gone before the interpreter takes the frameworks down."""
        self.stopped = True
        self.server.wake()
        self.server.remove_address()
        if self._running.acquire(timeout=EXIT_WAIT_S):
            if self.listeners:
                exit_report.say(self)
                self.send(monotonic())
                for peer in self.listeners:
                    peer.flush()
            self.remove_all()
            self.server.close()


_probe: Probe | None = None
_starting = allocate_lock()


def current() -> Probe | None:
    return _probe if _probe and not _probe.stopped else None


def listening_probe() -> Probe:
    global _probe
    with _starting:
        _probe = current() or Probe()
        return _probe


def _at_exit() -> None:
    probe = current()
    if probe:
        with contextlib.suppress(Exception):
            probe.leave()


def _after_fork() -> None:
    global _probe, _starting
    probe, _probe, _starting = current(), None, allocate_lock()
    patching.reset_after_fork()
    if probe:
        probe.stopped = True
        probe.server.close()
        with contextlib.suppress(Exception):
            probe.remove_all()


atexit.register(_at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
