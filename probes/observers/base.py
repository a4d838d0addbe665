from __future__ import annotations

from typing import Any

from ..core.component import Part
from ..core.frames import imported


class Observer(Part):
    """Installed once the job has imported `needs`, and removed when the last monitor leaves."""

    needs = "sys"
    finds_steps = False  # kept while a remedy depends on steps, monitor or not
    interval_s = float("inf")
    wakes_probe = False  # otherwise it is polled when the probe is next awake

    @classmethod
    def module(cls) -> Any:
        return imported(cls.needs)

    def install(self, module: Any) -> None:
        pass

    def poll(self, now: float) -> None:
        """Called on the probe's thread, every `interval_s`."""
