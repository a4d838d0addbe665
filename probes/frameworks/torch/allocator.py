"""Ask PyTorch's CUDA allocator something, without any risk of a deadlock.

PyTorch takes the allocator's mutex while it keeps the GIL. That is safe at any moment, unless
something calls Python with the mutex held, as vLLM's pluggable allocator does (pytorch 97833). In
such a job the probe asks only at an instant when every other thread is seen to wait.
"""

from __future__ import annotations

import sys
from typing import Any

from ...core.atomic import Query, ask, read
from ...core.frames import imported, namespace
from ...core.signals import Ignoring
from ...core.waiting import read_while_others_wait

# Native code could plug in such an allocator unseen. So whatever can wait for such an instant
# does, in any job, for this long.
PATIENCE_S = 2.0
_PLUGGABLE = "CUDAPluggableAllocator"


class _Base:
    pass


class _Unused(_Base):
    """A class with no instances, whose reference count is the baseline for an unused class."""


def _has_pluggable_allocator() -> bool:
    """Return whether the job has made a `CUDAPluggableAllocator`, by that class's reference count.

    Each instance refers to its class, and so does each module that has imported it by name.
    """
    homes = [namespace(imported(name)) for name in ("torch.cuda.memory", "torch.cuda")]
    homes = [home for home in homes if _PLUGGABLE in home]
    unused = sys.getrefcount(globals()["_Unused"]) - 1
    return bool(homes) and sys.getrefcount(homes[0][_PLUGGABLE]) - len(homes) > unused


def may_call_python() -> bool:
    sanitizer = namespace(imported("torch.cuda._sanitizer")).get("cuda_sanitizer")
    return _has_pluggable_allocator() or getattr(sanitizer, "enabled", False)


def read_allocator(query: Query, *, can_wait: bool = False) -> Any:
    """Evaluate a query on the CUDA allocator, or return None if it is not safe to ask now."""
    return read_while_others_wait(query) if can_wait or may_call_python() else read(query)


def cuda_stats(index: int, *, can_wait: bool = False) -> dict[str, Any] | None:
    """Return a GPU allocator's counters, or None if it keeps none or cannot be asked now."""
    counters = ask(imported("torch")._C._cuda_memoryStats, index)
    with Ignoring(RuntimeError):  # another allocator, such as RMM's
        stats: dict[str, Any] | None = read_allocator(counters, can_wait=can_wait)
        return stats
    return None
