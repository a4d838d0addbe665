"""The base class of observers, traces and remedies, with hooks that cannot raise into the job."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .context import Context
from .framework import hide_probe_code
from .patching import Layer, Patches
from .signals import raised_by_signal_handler
from .unpatched import get_ident


class Refusal(Exception):
    """Raised when a request does not fit this job, or could harm it. The text is for the user."""


def describe(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__


class Component:
    title = ""

    def __init__(self, context: Context) -> None:
        self.context, self.outbox, self.steps = context, context.outbox, context.steps
        self.patches = Patches()
        self.temporary_patches = Patches()  # those that come and go while it is active
        self.active = True
        self._subscriptions: list[Callable[[], None]] = []
        self._next_step_action: Callable[[], None] | None = None

    def remove(self) -> None:
        self.active = False
        self.patches.remove()
        self.temporary_patches.remove()
        self.stop_following_steps()

    def stop_following_steps(self) -> None:
        for action in filter(None, (*self._subscriptions, self._next_step_action)):
            self.steps.unsubscribe(action)

    def fail(self, error: Exception) -> None:
        self.remove()
        self.outbox.notice(f"Stopped watching {self.title}: {describe(error)}")

    def guarded(self, action: Callable[..., Any], *args: Any) -> Any:
        try:
            return action(*args)
        except RecursionError as error:
            # The job is near its limit, so there may be no room even to clean up.
            self.active = False
            try:  # noqa: SIM105
                self.fail(error)
            except RecursionError:
                pass
            return None
        except Exception as error:
            if raised_by_signal_handler(error):
                raise
            self.fail(error)
            return None

    def after_each_step(self, action: Callable[[], None]) -> None:
        def guarded_action() -> None:
            if self.active:
                self.guarded(action)

        hide_probe_code()  # a step may end within a compiled function, and this code may be new
        self._subscriptions.append(guarded_action)
        self.steps.subscribe(guarded_action)

    def after_next_step(self, action: Callable[[], object]) -> None:
        """Run `action` once, after the next step. Does nothing while an earlier one is waiting."""

        def once() -> None:
            self._next_step_action = None
            self.steps.unsubscribe(once)
            if self.active:
                self.guarded(action)

        if self._next_step_action is None:
            hide_probe_code()
            self._next_step_action = once
            self.steps.subscribe(once)

    def after(self, owner: Any, name: str, action: Callable[..., None]) -> None:
        self.patches.add(owner, name, self.following(action))

    def preceding(self, action: Callable[..., None]) -> Layer:
        """Return a wrapper that calls `action` with all the arguments before each call."""

        def layer(proceed: Any, /, *args: Any, **kwargs: Any) -> Any:
            self.guarded(lambda: action(*args, **kwargs))
            return proceed(*args, **kwargs)

        return layer

    def following(self, action: Callable[..., None]) -> Layer:
        """Return a wrapper that calls `action` with the positional arguments after each call."""

        def layer(proceed: Any, /, *args: Any, **kwargs: Any) -> Any:
            result = proceed(*args, **kwargs)
            self.guarded(action, *args)
            return result

        return layer

    def with_result(self, action: Callable[..., None]) -> Layer:
        """Return a wrapper that calls `action(result, *args)` after each call."""

        def layer(proceed: Any, /, *args: Any, **kwargs: Any) -> Any:
            result = proceed(*args, **kwargs)
            self.guarded(action, result, *args)
            return result

        return layer

    def before_outermost(self, action: Callable[..., None]) -> Layer:
        """Return a wrapper that calls `action(args, kwargs)` before each outermost call."""
        inside: set[int] = set()

        def layer(proceed: Any, /, *args: Any, **kwargs: Any) -> Any:
            thread = get_ident()
            if thread in inside:
                return proceed(*args, **kwargs)
            self.guarded(action, args, kwargs)
            try:
                inside.add(thread)
                return proceed(*args, **kwargs)
            finally:
                inside.discard(thread)

        vars(layer)["inside"] = inside
        return layer

    def outermost(self, action: Callable[..., None]) -> Layer:
        """Return a wrapper that calls `action(*args)` after each outermost call."""
        inside: set[int] = set()

        def layer(proceed: Any, /, *args: Any, **kwargs: Any) -> Any:
            thread = get_ident()
            if thread in inside:
                return proceed(*args, **kwargs)
            try:
                inside.add(thread)
                result = proceed(*args, **kwargs)
            finally:
                inside.discard(thread)
            self.guarded(action, *args)
            return result

        return layer
