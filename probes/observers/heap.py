from __future__ import annotations

from time import thread_time

from ..core import memory
from .base import Observer

SHORTEST_INTERVAL_S = 0.5
MOST_CPU_SHARE = 0.001


class Heap(Observer):
    title = "the malloc heap"

    def poll(self, now: float) -> None:
        started = thread_time()
        heap = memory.heap()
        # The cost grows with the number of free chunks, and malloc waits meanwhile.
        self.interval_s = max(SHORTEST_INTERVAL_S, (thread_time() - started) / MOST_CPU_SHARE)
        if heap:
            self.outbox.point("heap_live", heap[0])
            self.outbox.point("heap_free", heap[1])
