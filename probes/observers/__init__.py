"""Install each observer while it is needed, and poll it."""

from __future__ import annotations

from collections.abc import Callable

from ..core.context import Context
from ..core.framework import frameworks_in_use, load
from .base import Observer

GENERAL = (
    "process.Runtime",
    "process.Heap",
    "profile.Profile",
    "process.Collections",
    "suspects.ThreadStarts",
)
DISCOVER_S = 0.5


class Observers:
    def __init__(self, context: Context, forget_steps: Callable[[], None]) -> None:
        self._context, self._forget_steps = context, forget_steps
        self._installed: dict[tuple[str, type[Observer]], Observer] = {}
        self._discover_at = 0.0
        self._demand = (False, False)

    def poll(self, now: float, watched: bool, stepping: bool) -> float:
        """Return the time at which the next observer is due. `stepping`: a remedy needs steps."""
        demand = watched, stepping
        if demand != self._demand:
            self._demand, self._discover_at = demand, now
            if not watched:
                self.remove(keep_steps=stepping)
        if not (watched or stepping):
            return float("inf")
        if now >= self._discover_at:
            self._discover_at = now + DISCOVER_S
            self._discover(watched)
        wake_at = now + DISCOVER_S
        for observer in self._installed.values():
            if now >= observer.due_at:
                if observer.active:
                    observer.guarded(observer.poll, now)
                observer.due_at = now + observer.interval_s if observer.active else float("inf")
            # Waking costs more than most polls do, so the others ride along with these.
            if observer.wakes_probe:
                wake_at = min(wake_at, observer.due_at)
        return wake_at

    def _discover(self, watched: bool) -> None:
        kinds = [("sys", load(entry, __name__)) for entry in GENERAL]
        for framework in frameworks_in_use():
            kinds += [(framework.package, framework.load(entry)) for entry in framework.observers]
        for package, kind in kinds:
            is_wanted = (package, kind) not in self._installed and (watched or kind.finds_steps)
            if is_wanted and (module := kind.module(package)) is not None:
                observer = self._installed[package, kind] = kind(self._context)
                observer.guarded(observer.install, module)

    def remove(self, *, keep_steps: bool = False) -> None:
        for key, observer in list(self._installed.items()):
            if not (keep_steps and observer.finds_steps):
                observer.remove()
                del self._installed[key]
        if not keep_steps:
            self._forget_steps()
