from __future__ import annotations

from typing import Any

from ...observers.base import Observer
from .internals import host_pool, started_context


def cuda_ordinals(context: Any) -> list[int]:
    """Of GPU:0, GPU:1 and so on. The job may have hidden some devices, and split others."""
    ordinals = []
    for device in context.get_visible_devices("GPU"):
        pieces = context.get_logical_device_configuration(device) or [device]
        ordinals += [int(device.name.rpartition(":")[2])] * len(pieces)
    return ordinals


class TensorFlowMemory(Observer):
    """The counters of TensorFlow's own allocators, on the host and on each GPU."""

    title = "TensorFlow's memory"
    needs = "tensorflow"
    interval_s = 0.5

    def install(self, module: Any) -> None:
        self._announced: set[str] = set()

    def poll(self, now: float) -> None:
        context = started_context()
        if context is None:
            return
        host = host_pool()
        if host:
            self.outbox.point("tf_cpu_live", host[0])
            self.outbox.point("tf_cpu_peak", host[1])
        for index in range(context.num_gpus()):
            # TensorFlow does not tell a device's UUID, so the monitor works it out.
            label = f"GPU:{index}"
            if label not in self._announced:
                self._announced.add(label)
                ordinals = cuda_ordinals(context)
                ordinal = ordinals[index] if len(ordinals) == context.num_gpus() else None
                self.announce_gpu(label, label, ordinal)
            info = context.get_memory_info(label)
            self.outbox.point(f"gpu/{label}/allocated", info["current"])
            self.outbox.point(f"gpu/{label}/peak", info["peak"])
