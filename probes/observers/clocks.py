"""The hooks that find steps. They run at every step, so they do as little as they can."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from sys import _getframe
from time import monotonic
from typing import Any

from ..core.context import Context
from ..core.frames import outward, site_of, user_frame, user_site
from ..core.patching import Layer, Patches
from ..core.steps import MAX_RIVALS, MAX_UNSENT, Clock, Shortcut
from ..core.unpatched import get_ident
from .base import Observer

STEPS_TO_KNOW_THREADS = 20


def _with_shortcut(shortcut: Shortcut, layer: Layer) -> Layer:
    vars(layer)["shortcut"] = shortcut
    return layer


class Clocks(Observer):
    """The base class of observers that count steps, by hooking calls that may end one.

    Each kind of call is a `Clock`. Its hooks stay only while no better kind is counting steps.
    """

    framework = ""  # the package that computes its steps
    finds_steps = True
    interval_s = 0.25

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._offers: dict[Clock, tuple[Patches, Layer, tuple[tuple[Any, str], ...]]] = {}

    def offer(self, clock: Clock, hook: Callable[[Clock], Layer], *places: tuple[Any, str]) -> None:
        """Offer `clock` as a way to count steps, by hooking each of `places`.

        `hook` is one of the `per_` methods. Each place is an owner and an attribute's name.
        """
        self.withdraw(clock)
        for owner, name in places:
            getattr(owner, name)  # one that is missing is reported now, not when it is needed
        self._offers[clock] = Patches(), hook(clock), places
        self.steps.hooked_at = monotonic()

    def withdraw(self, clock: Clock) -> None:
        offer = self._offers.pop(clock, None)
        if offer:
            offer[0].remove()

    def poll(self, now: float) -> None:
        is_silent = self.steps.is_silent(now)
        for clock, (patches, layer, places) in self._offers.copy().items():
            if clock > self.steps.clock and not is_silent:
                patches.remove()
            elif not patches:
                for owner, name in places:
                    patches.add(owner, name, layer)
                if clock not in self._offers:  # withdrawn meanwhile, by the job's thread
                    patches.remove()
            elif callers := getattr(layer, "callers", None):
                has_one_thread = len(callers) == 1 and self.steps.count >= STEPS_TO_KNOW_THREADS
                if has_one_thread != getattr(layer, "has_one_thread", False):
                    vars(layer)["has_one_thread"] = has_one_thread
                    patches.refresh()

    def remove(self) -> None:
        super().remove()
        for clock in list(self._offers):
            self.withdraw(clock)

    def _tick(self, clock: Clock, source: Hashable, stride: int = 1) -> bool:
        is_step = self.steps.tick(clock, source, stride)
        if is_step:
            self.steps.framework = self.framework
        return is_step

    def counts(self, subject: Any) -> bool:
        """Return whether a call on `subject` may end a step.

        This is not asked of calls that take the `Shortcut`.
        """
        return True

    def source_of(self, subject: Any) -> Hashable:
        """Return a value that tells apart calls made from the same source line."""
        return None

    def per_object(self, clock: Clock) -> Layer:
        """Return a hook for a method that ends a step. Only one object's calls count."""
        shortcut = Shortcut(self.steps.stamps)

        def tick(subject: Any = None, *_: Any) -> None:
            if self.counts(subject) and self._tick(clock, id(subject)):
                self.steps.open_shortcut(shortcut, id(subject))

        return _with_shortcut(shortcut, self.following(tick))

    def per_numbered_batch(self, clock: Clock) -> Layer:
        """Return a hook for a method that is given the last batch's number, which may jump."""
        shortcut = Shortcut(self.steps.stamps)
        last_subject, last_batch, last_count, usual_stride = 0, 0, 0, 0

        def tick(subject: Any = None, batch: Any = None, *_: Any) -> None:
            nonlocal last_subject, last_batch, last_count, usual_stride
            if type(batch) is not int:
                self._tick(clock, None)
                return
            if id(subject) == last_subject and batch > last_batch:
                # Calls that took the shortcut have been counted.
                stride = batch - last_batch - (self.steps.count - last_count)
                usual_stride = max(usual_stride, stride, 1)
            else:
                stride = min(batch + 1, usual_stride)
            stride = max(stride - self.batches_past_end(subject, batch), 1)
            is_plain = usual_stride == 1 and id(subject) == last_subject
            if self._tick(clock, None, stride) and is_plain:
                self.steps.open_shortcut(shortcut, id(subject))
            last_subject, last_batch, last_count = id(subject), batch, self.steps.count

        return _with_shortcut(shortcut, self.following(tick))

    def batches_past_end(self, subject: Any, batch: int) -> int:
        return 0

    def per_function(self, clock: Clock) -> Layer:
        """Return a hook that counts the calls made from one source line, as `per_line` does.

        A function that only this line calls is then recognised by its id, with no look at the
        stack.
        """
        shortcut = Shortcut(self.steps.stamps)
        called_elsewhere: set[int] = set()

        def tick(function: Any = None, *_: Any) -> None:
            if not self.counts(function):
                return
            was_ticking = self.steps.clock == clock
            if self._tick(clock, user_site()):
                if id(function) not in called_elsewhere:
                    self.steps.open_shortcut(shortcut, id(function))
            elif was_ticking and len(called_elsewhere) < MAX_RIVALS:
                called_elsewhere.add(id(function))

        return _with_shortcut(shortcut, self.outermost(tick))

    def per_line(self, clock: Clock) -> Layer:
        """Return a hook that counts as steps only the outermost calls from one source line."""
        shortcut, stamps = Shortcut(self.steps.stamps), self.steps.stamps
        inside: set[int] = set()
        callers: set[int] = set()  # the first two threads
        tick = self._line_ticker(clock, shortcut)

        def layer(proceed: Any, /, *args: Any, **kwargs: Any) -> Any:
            thread = get_ident()
            if thread in inside:
                return proceed(*args, **kwargs)
            if thread not in callers and len(callers) < 2:
                callers.add(thread)
            try:
                inside.add(thread)
                result = proceed(*args, **kwargs)
            finally:
                inside.discard(thread)
            if args and id(type(args[0])) == shortcut.subject and len(stamps) < MAX_UNSENT:
                try:
                    caller = _getframe(shortcut.depth)
                    if caller.f_lasti == shortcut.offset and caller.f_code is shortcut.code:
                        stamps.append(monotonic())
                        return result
                except ValueError:  # a shallower stack, so another line
                    pass
            self.guarded(tick, *args[:1])
            return result

        vars(layer).update(inside=inside, callers=callers)
        return layer

    def _line_ticker(self, clock: Clock, shortcut: Shortcut) -> Callable[..., None]:
        def tick(subject: Any = None) -> None:
            if not self.counts(subject):
                return
            caller = user_frame()
            site = site_of(caller) if caller else None
            if self._tick(clock, (self.source_of(subject), site)) and caller:
                from_layer = enumerate(outward(_getframe(2)))
                shortcut.depth = next(depth for depth, frame in from_layer if frame is caller)
                shortcut.code, shortcut.offset = caller.f_code, caller.f_lasti
                self.steps.open_shortcut(shortcut, id(type(subject)))

        return tick
