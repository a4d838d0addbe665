"""PyTorch's CUDA allocator. Nothing here starts a device."""

from __future__ import annotations

from typing import Any

from ...core.atomic import ask
from ...core.frames import imported
from ...core.waiting import read_while_others_wait

# Emptying the cache waits for the GPU, and the next step must fill it again.
GROWTH_WORTH_TRIMMING = 1.1


def started_cuda() -> Any:
    """`torch.cuda`, only if the job has already started it."""
    torch = imported("torch")
    return torch.cuda if torch and torch.cuda.is_initialized() else None


def cuda_stats(index: int) -> dict[str, Any] | None:
    """The caching allocator's counters. None while it is not safe to ask, or if it has none.

    PyTorch takes the allocator's mutex while it keeps the GIL, and an allocator that calls into
    Python, as vLLM's does, takes them in the other order (pytorch 97833). So no other thread may
    be anywhere that it could allocate.
    """
    try:
        counters = ask(imported("torch")._C._cuda_memoryStats, index)
        stats: dict[str, Any] | None = read_while_others_wait(counters)
    except RuntimeError:  # a pluggable allocator, such as RMM's
        return None
    return stats


def allocated_bytes(index: int) -> int:
    stats = cuda_stats(index)
    if stats is None:
        raise RuntimeError("the GPU's counters cannot be read safely at each line")
    return int(stats["allocated_bytes"]["all"]["current"])


def _reserved_bytes() -> int | None:
    stats = [cuda_stats(index) for index in range(started_cuda().device_count())]
    sizes = [each["reserved_bytes"]["all"]["current"] for each in stats if each]
    return sum(sizes) if len(sizes) == len(stats) else None


class CudaCache:
    """The adapter for `trim`."""

    title = "PyTorch's CUDA cache"
    _has_trimmed, _needed = False, 0

    def is_in_use(self) -> bool:
        return started_cuda() is not None

    def trim(self) -> int:
        cuda = started_cuda()
        reserved = None if cuda.is_current_stream_capturing() else _reserved_bytes()
        if reserved is None:
            return 0
        if self._has_trimmed:
            # What the cache holds one interval after a trim is what the steps need.
            self._needed = self._needed or reserved
            if reserved <= GROWTH_WORTH_TRIMMING * self._needed:
                return 0
        cuda.empty_cache()
        self._has_trimmed, self._needed = True, 0
        left = _reserved_bytes()
        return 0 if left is None else reserved - left
