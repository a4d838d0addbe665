from __future__ import annotations

from typing import Any

from ...observers.base import Observer
from . import dynamo
from .cuda import cuda_stats, started_cuda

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
        if started_cuda() is None or self._read():
            return
        self._missed += 1
        if self._missed > MOST_MISSED and self._missed * self.interval_s > 3 * self.steps.duration:
            self.outbox.notice(
                "PyTorch's GPU counters have gaps: its allocator keeps none, or there was no "
                "moment at which they could be read safely."
            )
        self.after_next_step(self._read)
        if not self.temporary_patches:
            self.temporary_patches.add(*dynamo.backward_entry(), self.preceding(self._read_once))

    def _read_once(self, *_: Any, **__: Any) -> None:
        self.temporary_patches.remove()
        self._read()

    def _read(self) -> bool:
        cuda = started_cuda()
        for index in range(cuda.device_count()):
            stats = cuda_stats(index)
            if stats is None:
                return False
            if not stats["reserved_bytes"]["all"]["peak"]:
                continue
            key = self._keys.get(index) or self._announce(cuda, index)
            self.outbox.point(f"gpu/{key}/allocated", stats["allocated_bytes"]["all"]["current"])
            self.outbox.point(f"gpu/{key}/peak", stats["allocated_bytes"]["all"]["peak"])
            self.outbox.point(f"gpu/{key}/reserved", stats["reserved_bytes"]["all"]["current"])
            self.outbox.point(f"gpu/{key}/retries", stats["num_alloc_retries"])
        self._missed = 0
        return True

    def _announce(self, cuda: Any, index: int) -> str:
        device, label = cuda.get_device_properties(index), f"cuda:{index}"
        key = self._keys[index] = f"GPU-{device.uuid}" if hasattr(device, "uuid") else label
        self.announce_gpu(label, key, index, name=device.name, total=device.total_memory)
        return key
