from __future__ import annotations

from typing import Any

from ...core import memory
from ...observers.base import Observer
from ...observers.cuda_devices import whereabouts
from . import dynamo

MOST_MISSED = 120


class TorchGpu(Observer):
    """The caching allocator's own counters. Reading them neither syncs nor resets anything.

    They are safe to read only while no other thread can be allocating. So a busy job reads them
    itself: before a backward pass, when they are high, and after a step, when they are low.
    """

    title = "PyTorch's GPU memory"
    needs = "torch.cuda"
    interval_s = 0.5

    def install(self, module: Any) -> None:
        self._keys: dict[int, str] = {}
        self._missed = 0

    def poll(self, now: float) -> None:
        if memory.cuda() is None or self._read():
            return
        self._missed += 1
        if self._missed > MOST_MISSED and self._missed * self.interval_s > 3 * self.steps.duration:
            self.outbox.notice(
                "PyTorch's GPU counters have gaps: its allocator keeps none, or there was no "
                "moment at which they could be read safely."
            )
        self.after_next_step(self._read)
        if not self.passing_patches:
            self.passing_patches.add(*dynamo.backward_entry(), self._before_backward)

    def _before_backward(self, proceed: Any, /, *args: Any, **kwargs: Any) -> Any:
        self.passing_patches.remove()
        self.guarded(self._read)
        return proceed(*args, **kwargs)

    def _read(self) -> bool:
        cuda = memory.cuda()
        for index in range(cuda.device_count()):
            stats = memory.cuda_stats(index)
            if stats is None:
                return False
            if not stats["reserved_bytes"]["all"]["peak"]:
                continue
            key = self._keys.get(index) or self._introduce(cuda, index)
            self.outbox.point(f"gpu/{key}/allocated", stats["allocated_bytes"]["all"]["current"])
            self.outbox.point(f"gpu/{key}/peak", stats["allocated_bytes"]["all"]["peak"])
            self.outbox.point(f"gpu/{key}/reserved", stats["reserved_bytes"]["all"]["current"])
            self.outbox.point(f"gpu/{key}/retries", stats["num_alloc_retries"])
        self._missed = 0
        return True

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
