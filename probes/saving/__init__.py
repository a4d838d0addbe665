"""Save the job's weights: between two steps, from outside a job that has stopped, or at its end."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from time import monotonic
from types import FrameType
from typing import Any

from ..census.locate import Located
from ..core.component import describe
from ..core.context import Context, Task
from ..core.frames import Frame, FrameCopy, imported, other_threads, outward, site_json, user_site
from ..core.framework import frameworks_in_use, is_optimizer_file
from ..core.peers import Request
from ..core.unpatched import allocate_lock, start_new_thread
from .contents import GENERATORS, Saver, counters_of, publish, write_contents
from .folder import NotSaved, Staging, placed
from .loop_top import LoopTop

# A job is saved from outside once it has stood at one instruction, or made no step, for so long.
STILL_S, SILENT_S, WAIT_STEPS = 6.0, 60.0, 3
MOST_TRIES = 3


class _Moved(Exception):
    """The job went on while it was saved from outside."""


def _is_updating(frames: Iterable[Frame]) -> bool:
    return any(is_optimizer_file(frame.f_code.co_filename) for frame in frames)


class _Save:
    def __init__(self, context: Context, folder: str, overwrite: bool, why: str) -> None:
        self._context, self._folder, self._overwrite, self._why = (
            context,
            placed(folder),
            overwrite,
            why,
        )
        self._kinds = [each.load(each.saver) for each in frameworks_in_use() if each.saver]
        self.located = Located([*GENERATORS, *(c for kind in self._kinds for c in kind.classes)])
        self.has_ended, self.refusal = False, ""
        self.claim = allocate_lock()  # whoever has it does the writing

    def write(
        self, frames: list[FrameType], check: Callable[[], None] = lambda: None, **moment: Any
    ) -> None:
        try:
            saver = self._saver()
            with Staging(self._folder, self._overwrite) as staging:
                manifest = write_contents(saver, self.located, staging, counters_of(frames))
                check()
                publish(staging, {**manifest, **moment})
            self._context.outbox.record("Saved", why=self._why, **manifest, **moment)
        except _Moved:
            return
        except NotSaved as error:
            self.refusal = str(error)
        except OSError as error:
            self.refusal = f"The job cannot write to {self._folder}: {error.strerror or error}."
        except Exception as error:
            self.refusal = f"Writing to {self._folder} failed: {describe(error)}"
        self.has_ended = True

    def _saver(self) -> Saver:
        savers: list[Saver] = [kind(self.located) for kind in self._kinds]
        having = [saver for saver in savers if saver.has_weights()]
        if not having:
            raise NotSaved("None of the job's variables leads to a model or an optimizer.")
        # A job with models of both frameworks is training those that have an optimizer.
        saver = max(having, key=lambda each: each.updates() is not None)
        if len(having) > 1:
            saver.notes.append("The job also has models of another framework, which were left out.")
        return saver


class Saves:
    def __init__(self, context: Context) -> None:
        self._context, self._steps, self._is_running = context, context.steps, False

    def run(self, request: Request) -> Task:
        if self._is_running:
            request.reply(refusal="Another save is under way.")
            return
        self._is_running, refusal = True, "The job never stood still for long enough."
        self._context.awaiting_steps.add(self)
        try:
            overwrite = request.message.get("overwrite") is True
            for _ in range(MOST_TRIES):
                save = _Save(self._context, request.text("folder"), overwrite, request.text("why"))
                yield from save.located.search([])
                yield from self._try(save, request)
                if save.has_ended or not request.peer.connected:
                    refusal = save.refusal
                    break
            yield 0.4  # so that the record is sent ahead of the reply
        except Exception as error:
            refusal = f"The probe failed: {describe(error)}"
        finally:
            self._is_running = False
            self._context.awaiting_steps.discard(self)
            request.reply(refusal=refusal)

    def _place(self) -> tuple[FrameCopy | None, object]:
        threading = imported("threading")
        thread = self._steps.thread or (threading and threading.main_thread().ident)
        top = other_threads().get(thread)
        return top, [(frame.f_code, frame.f_lasti) for frame in outward(top)]

    def _try(self, save: _Save, request: Request) -> Task:
        done = allocate_lock()
        done.acquire()

        def in_own_thread(is_at_top: bool) -> None:
            if save.claim.acquire(False):
                try:
                    moment = "between steps" if is_at_top else "within a step"
                    save.write(list(outward(sys._getframe())), moment=moment)
                finally:
                    done.release()

        watch = LoopTop(self._context, in_own_thread, save.located.has_optimizer())
        yield from self._await_halt(lambda: watch.active and request.peer.connected)
        watch.remove()
        if save.claim.acquire(False):
            if not request.peer.connected:
                return
            # In a thread of its own, since reading from a GPU that hangs may never end.
            start_new_thread(self._from_outside, (save, done))
        while done.locked():
            yield 0.05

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

    def _from_outside(self, save: _Save, done: Any) -> None:
        def state() -> tuple[int, bool]:
            frames = (frame for top in other_threads().values() for frame in outward(top))
            return self._steps.count, _is_updating(frames)

        def check() -> None:
            if state() != before or (before[1] and self._place()[1] != place):
                raise _Moved

        try:
            before, (top, place) = state(), self._place()
            site = site_json(user_site(top)) if top else None
            save.write([], check, moment="stopped", site=site, update_under_way=before[1])
        finally:
            done.release()


def rescue(context: Context, folder: str, frames: list[FrameType]) -> None:
    """`frames` are those of the error that has ended the job, the outermost first."""
    save = _Save(context, folder, True, "out-of-memory")
    for _ in save.located.search(frames):
        pass
    is_updating = _is_updating(frames)
    save.write(frames[::-1], moment="failed", update_under_way=is_updating)
    if save.refusal:
        context.outbox.notice(f"The weights could not be saved. {save.refusal}")
