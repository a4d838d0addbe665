"""Save the job's weights: between two steps, from outside a job that has stopped, or at its end."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Generator, Iterable
from time import monotonic
from types import FrameType
from typing import Any

from ..census.locate import Located
from ..core.component import Refusal, describe
from ..core.context import Context, Task
from ..core.frames import Frame, FrameCopy, imported, other_threads, outward, site_json, user_site
from ..core.framework import frameworks_in_use, is_optimizer_file
from ..core.peers import Request
from ..core.signals import raised_by_signal_handler
from ..core.unpatched import allocate_lock, start_new_thread
from ..wire import Message
from .contents import GENERATORS, Saver, counters_of, publish, write_contents
from .finding import Holdings
from .folder import Staging
from .halt import Halt
from .loop_top import LoopTop
from .room import Sizes, choose_folder

# A job is saved from outside once it has stood at one instruction, or made no step, for so long.
STILL_S, SILENT_S, WAIT_STEPS = 6.0, 60.0, 3
MOST_TRIES = 3
NEVER_STILL = (
    "The job did not pause for long enough. Each time that the weights were being written, it "
    "resumed by itself or one of its signal handlers raised an error."
)


class _Moved(Exception):
    """Raised when the job resumes while it is being saved."""


def _is_updating(frames: Iterable[Frame]) -> bool:
    return any(is_optimizer_file(frame.f_code.co_filename) for frame in frames)


class _Save:
    def __init__(self, context: Context, folder: str, overwrite: bool, why: str) -> None:
        self._context, self._folder, self._overwrite, self._why = context, folder, overwrite, why
        kinds = (each.load(each.saver) for each in frameworks_in_use() if each.saver)
        self._kinds: list[type[Saver]] = list(kinds)
        self._every = [name for kind in self._kinds for name in kind.every]
        classes = (name for kind in self._kinds for name in kind.classes)
        self.located = Located([*GENERATORS, *classes], self._every)
        self.has_ended, self.refusal = False, ""
        self.missing: list[str] = []
        self._counters: dict[str, int] | None = None

    def is_safe_moment(self) -> bool:
        return all(kind.is_safe_moment() for kind in self._kinds)

    def get_ready(self, frames: list[FrameType]) -> None:
        """Read the loop's counters, collect garbage and finish queued work before a save.

        This runs in the job's thread. `frames` has the innermost frame first.
        """
        self._counters = counters_of(frames)
        if gc.isenabled():
            gc.collect()  # or models that the job has dropped would be saved too
        for kind in self._kinds:
            kind.finish_queued_work()

    def write(self, check: Callable[[], None], **moment: Any) -> None:
        """Write the save, or note why it failed. `check` raises _Moved once the job has resumed."""
        try:
            self._write(check, moment)
        except Exception as error:
            if raised_by_signal_handler(error):
                raise
            if isinstance(error, _Moved) or isinstance(error.__context__, _Moved):
                return
            self.refusal = self._explain(error)
        self.has_ended = True

    def _write(self, check: Callable[[], None], moment: dict[str, Any]) -> None:
        holdings = Holdings(self.located, self._every)
        savers = [saver for kind in self._kinds if (saver := kind(holdings)).has_weights()]
        if not savers:
            raise Refusal("The job has no model and no optimizer.")
        sizes = Sizes(*map(sum, zip(*(saver.sizes() for saver in savers))))
        self._folder = choose_folder(self._folder, sizes, is_precaution=self._why == "limit")
        counters = counters_of([]) if self._counters is None else self._counters
        with Staging(self._folder, self._overwrite, check) as staging:
            manifest = write_contents(savers, self.located, staging, counters)
            check()
            publish(staging, {**manifest, **moment})
        self.missing = manifest.pop("missing")
        self._context.outbox.record("Saved", why=self._why, **manifest, **moment)

    def _explain(self, error: Exception) -> str:
        if isinstance(error, Refusal):
            return str(error)
        # PyTorch raises an error of its own as it closes a file that it could not write.
        for each in (error, error.__context__):
            if isinstance(each, OSError):
                return f"The job cannot write to {self._folder}: {each.strerror or each}."
        return f"Writing to {self._folder} failed: {describe(error)}"


def save_weights(context: Context, request: Request) -> Generator[float, None, Message]:
    overwrite = request.message.get("overwrite") is True
    for _ in range(MOST_TRIES):
        save = _Save(context, request.text("folder"), overwrite, request.text("why") or "asked")
        yield from save.located.search([])
        yield from _Attempt(context).run(save, request)
        if save.refusal:
            raise Refusal(save.refusal)
        if save.missing:
            missing = ", ".join(save.missing)
            return {
                "shortfall": f"The save is not complete. These could not be written: {missing}.",
                "hint": f"Everything else is in {request.text('folder')}, with None in their "
                "places.",
            }
        if save.has_ended or not request.peer.connected:
            return {}
    raise Refusal(NEVER_STILL)


class _Attempt:
    """One try at a save, which waits for the job to stand still and then writes the weights.

    The job stands still either between two steps or in a hang.
    """

    def __init__(self, context: Context) -> None:
        self._context, self._steps = context, context.steps

    def _place(self) -> tuple[FrameCopy | None, object]:
        threading = imported("threading")
        thread = self._steps.thread or (threading and threading.main_thread().ident)
        top = other_threads().get(thread)
        return top, [(frame.f_code, frame.f_lasti) for frame in outward(top)]

    def run(self, save: _Save, request: Request) -> Task:
        halt, moments = Halt(), []
        claim = allocate_lock()  # the job's thread takes it as it stops between steps

        def stop_job(is_at_top: bool) -> None:
            if claim.acquire(False):
                moments.append("between steps" if is_at_top else "within a step")
                save.get_ready(list(outward(sys._getframe())))
                halt.hold(lambda: request.peer.connected)

        def check() -> None:
            if not halt.is_holding:
                raise _Moved

        watch = LoopTop(self._context, stop_job, save.is_safe_moment, save.located.has_optimizer())
        yield from self._await_halt(lambda: watch.active and not moments and request.peer.connected)
        if claim.acquire(False):
            watch.remove()
            if request.peer.connected:
                yield from _in_new_thread(lambda: self._from_outside(save))
            return
        while watch.active and not halt.is_holding:
            yield 0.005
        try:
            halt.has_writer = True
            if halt.is_holding:
                yield from _in_new_thread(lambda: save.write(check, moment=moments[0]))
        finally:
            halt.end()

    def _await_halt(self, is_waiting: Callable[[], object]) -> Task:
        count, place, stepped_at, moved_at = self._steps.count, None, monotonic(), monotonic()
        while is_waiting():
            now, (_, here), usual_s = monotonic(), self._place(), self._steps.duration
            if self._steps.count != count:
                count, stepped_at, place = self._steps.count, now, None
            if here != place:
                place, moved_at = here, now
            is_still = now - moved_at > max(STILL_S, WAIT_STEPS * usual_s)
            if is_still or now - stepped_at > max(SILENT_S, WAIT_STEPS * usual_s):
                return
            yield 0.05

    def _from_outside(self, save: _Save) -> None:
        def state() -> tuple[int, bool]:
            frames = (frame for top in other_threads().values() for frame in outward(top))
            return self._steps.count, _is_updating(frames)

        def check() -> None:
            if state() != before or (before[1] and self._place()[1] != place):
                raise _Moved

        before, (top, place) = state(), self._place()
        site = site_json(user_site(top)) if top else None
        save.write(check, moment="stopped", site=site, update_under_way=before[1])


def _in_new_thread(work: Callable[[], None]) -> Task:
    """Run `work` in a new thread, and yield until it ends.

    The probe's own thread will not do, since reading from a GPU that hangs may never end.
    """
    done = allocate_lock()
    done.acquire()

    def run() -> None:
        try:
            work()
        finally:
            done.release()

    start_new_thread(run, ())
    while done.locked():
        yield 0.01


def rescue(context: Context, folder: str, frames: list[FrameType]) -> None:
    """Save the weights of a job that has run out of memory.

    `frames` are those of the error that has ended the job, the outermost first.
    """
    save = _Save(context, folder, True, "out-of-memory")
    for _ in save.located.search(frames):
        pass
    save.get_ready(frames[::-1])
    save.write(lambda: None, moment="failed", update_under_way=_is_updating(frames))
    if save.refusal:
        context.outbox.notice(f"The weights could not be saved. {save.refusal}")
