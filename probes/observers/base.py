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
    """The base class of observers, each of which watches one aspect of the job.

    An observer is installed once the job has imported what it needs, and is removed when the last
    monitor leaves.
    """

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
        """Take a reading. The probe's thread calls this every `interval_s`."""

    def glance(self, now: float, is_enough: bool) -> bool:
        """Do a cheaper form of `poll`, and return False if a full one is needed.

        This is only for an observer that wakes the probe. Unless `is_enough` is true, it may only
        prepare for the full poll.
        """
        return False

    def borrow_next_step(self, action: Callable[[], None]) -> None:
        """Run `action` once after the next step, and count its CPU time as the probe's."""

        def timed() -> None:
            started = thread_time()
            action()
            self.context.budget.lent_s += thread_time() - started

        self.after_next_step(timed)

    def announce_gpu(self, label: str, key: str, ordinal: int | None, **facts: Value) -> None:
        """Tell the monitor of a GPU, with what it needs to find that GPU in NVML's list.

        That includes CUDA's device variables, which jobs often set themselves.
        """
        facts["uuid"] = None if ordinal is None else libcuda.uuid_of(ordinal)
        facts["visible"] = os.environ.get("CUDA_VISIBLE_DEVICES")
        facts["pci_order"] = os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
        self.outbox.record("Gpu", standing=label, key=key, label=label, ordinal=ordinal, **facts)
