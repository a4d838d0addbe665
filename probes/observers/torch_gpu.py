from __future__ import annotations

from typing import Any

from .. import memory
from .base import Observer
from .cuda_devices import whereabouts


class TorchGpu(Observer):
    """The caching allocator's own counters. Reading them neither syncs nor resets anything."""

    title = "PyTorch's GPU memory"
    needs = "torch.cuda"
    interval_s = 0.5

    def install(self, module: Any) -> None:
        self._keys: dict[int, str] = {}

    def poll(self, now: float) -> None:
        cuda = memory.cuda()
        for index in range(cuda.device_count()) if cuda else ():
            stats = memory.cuda_stats(index)
            if not stats["reserved_bytes"]["all"]["peak"]:
                continue
            key = self._keys.get(index) or self._introduce(cuda, index)
            self.outbox.point(f"gpu/{key}/allocated", stats["allocated_bytes"]["all"]["current"])
            self.outbox.point(f"gpu/{key}/peak", stats["allocated_bytes"]["all"]["peak"])
            self.outbox.point(f"gpu/{key}/reserved", stats["reserved_bytes"]["all"]["current"])
            self.outbox.point(f"gpu/{key}/retries", stats["num_alloc_retries"])

    def _introduce(self, cuda: Any, index: int) -> str:
        device, label = cuda.get_device_properties(index), f"cuda:{index}"
        key = self._keys[index] = f"GPU-{device.uuid}" if hasattr(device, "uuid") else label
        self.outbox.record(
            "Gpu",
            standing=label,
            key=key,
            label=label,
            name=device.name,
            total=device.total_memory,
            **whereabouts(index),
        )
        return key
