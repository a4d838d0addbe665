from __future__ import annotations

import os
from collections.abc import Callable
from time import thread_time
from typing import Any

from ..core import libcuda
from ..core.component import Component
from ..core.frames import imported
from ..wire import Value


class Observer(Component):
    """Installed once the job has imported what it needs, and removed with the last monitor."""

    needs = ""  # a module, where its framework's package is not enough
    finds_steps = False  # kept while a remedy depends on steps, monitor or not
    interval_s = float("inf")
    due_at = 0.0
    wakes_probe = False  # otherwise it is polled when the probe is next awake

    @classmethod
    def module(cls, package: str) -> Any:
        return imported(cls.needs or package)

    def install(self, module: Any) -> None:
        pass

    def poll(self, now: float) -> None:
        """Called on the probe's thread, every `interval_s`."""

    def glance(self, now: float, is_enough: bool) -> bool:
        """For one that wakes the probe: a cheaper poll. False where it needs a whole one.

        Unless a glance `is_enough`, it may only prepare for that.
        """
        return False

    def borrow_next_step(self, action: Callable[[], None]) -> None:
        """As `after_next_step`, with the time counted as the probe's."""

        def timed() -> None:
            started = thread_time()
            action()
            self.context.budget.lent_s += thread_time() - started

        self.after_next_step(timed)

    def announce_gpu(self, label: str, key: str, ordinal: int | None, **facts: Value) -> None:
        """With what the monitor needs to find it among NVML's, which jobs often set themselves."""
        facts["uuid"] = None if ordinal is None else libcuda.uuid_of(ordinal)
        facts["visible"] = os.environ.get("CUDA_VISIBLE_DEVICES")
        facts["pci_order"] = os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
        self.outbox.record("Gpu", standing=label, key=key, label=label, ordinal=ordinal, **facts)
