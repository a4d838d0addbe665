from __future__ import annotations

from collections.abc import Iterator
from time import monotonic

from ..core import memory
from .base import Refusal, Remedy

SHORTEST_INTERVAL_S = 0.5
MOST_TIME_SHARE = 0.02
# Emptying the CUDA cache waits for the GPU, and the next step must fill it again.
GPU_GROWTH = 1.1


class Trim(Remedy):
    name = "trim"
    needs_steps = True

    def prepare(self) -> Iterator[float]:
        if not (memory.can_trim_heap() and memory.heap()) and not memory.cuda():
            raise Refusal("The job uses neither glibc's malloc nor PyTorch's CUDA cache.")
        self._due = 0.0
        self._cache_after_trim: int | None = None
        self._first = True
        yield from ()

    def install(self) -> None:
        self.waiting_for = "the end of a step"
        self.after_each_step(self._on_step)

    def _on_step(self) -> None:
        started = monotonic()
        if started < self._due:
            return
        before = memory.resident()
        memory.trim_heap()
        returned = max(before - (memory.resident() or 0), 0) if before else 0
        from_gpu = self._trim_cuda()
        self._due = monotonic() + max(
            SHORTEST_INTERVAL_S, (monotonic() - started) / MOST_TIME_SHARE
        )
        if self.waiting_for:
            self.detail = f"Gave back {returned / 2**20:.0f} MiB of host memory"
            self.detail += (
                f" and {from_gpu / 2**20:.0f} MiB of GPU memory." if memory.cuda() else "."
            )
            if memory.tensorflow_host():
                self.detail += " What TensorFlow's oneDNN allocator keeps is out of reach."
            self.done_once("It repeats between steps.")

    def _reserved(self) -> int | None:
        stats = [memory.cuda_stats(index) for index in range(memory.cuda().device_count())]
        sizes = [each["reserved_bytes"]["all"]["current"] for each in stats if each]
        return sum(sizes) if len(sizes) == len(stats) else None

    def _trim_cuda(self) -> int:
        cuda = memory.cuda()
        if cuda is None or cuda.is_current_stream_capturing():
            return 0
        reserved = self._reserved()
        if reserved is None:
            return 0
        if not self._first:
            # What the cache holds one interval after a trim is what the steps need.
            self._cache_after_trim = self._cache_after_trim or reserved
            if reserved <= GPU_GROWTH * self._cache_after_trim:
                return 0
        cuda.empty_cache()
        self._first, self._cache_after_trim = False, None
        left = self._reserved()
        return 0 if left is None else reserved - left
