"""Count calls that often cause a leak. They are hooked only while the monitor suspects one."""

from __future__ import annotations

from typing import Any

from ..core.frames import user_site
from .base import Observer


class OnSuspicion(Observer):
    interval_s = 0.25

    def install(self, module: Any) -> None:
        self.library = module

    def poll(self, now: float) -> None:
        if now >= self.context.suspect_until:
            self.temporary_patches.remove()
        elif not self.temporary_patches:
            self.hook()

    def hook(self) -> None:
        """Add this observer's hooks to `temporary_patches`."""
        raise NotImplementedError


class ThreadStarts(OnSuspicion):
    title = "new threads"
    needs = "threading"

    def hook(self) -> None:
        self.temporary_patches.add(self.library.Thread, "start", self.following(self._started))

    def _started(self, *_: Any) -> None:
        self.outbox.activity("thread", user_site())
