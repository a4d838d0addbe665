"""Take one snapshot of PyTorch's CUDA allocator. Nothing here starts or waits for a device."""

from __future__ import annotations

import functools
from time import monotonic
from typing import Any

from ...core.atomic import Query, ask, item
from ...core.component import Component, Refusal, describe
from ...core.context import Context, Task
from ...core.frames import imported
from ...core.peers import Request
from .allocator import PATIENCE_S, cuda_stats, read_allocator
from .cuda import started_cuda
from .segment_packing import pack

# PyTorch makes a dict for each block, in one call during which the job stands still.
MOST_BLOCKS = 200_000
LONGEST_WAIT_S, WAIT_STEPS = 60.0, 10
# A job that misses so many chances, over so long, has a thread that never rests.
MOST_MISSED, LEAST_WAIT_S = 200, 5.0
POLL_S = 0.05
NO_MOMENT = (
    "The job uses a pluggable allocator, so a snapshot could deadlock unless all of its other "
    "threads are waiting. That did not happen in time."
)
# Even with its traces left out, a snapshot resolves each block's stack, and enters the history.
OWN_HISTORY = (
    "The job records its own memory history. A snapshot would add to that, and could stop the job "
    "for minutes to resolve its stacks. Have it call torch.cuda.memory._dump_snapshot()."
)


def _obstacle() -> str | None:
    torch = imported("torch")
    if torch is None:
        return (
            "The job does not use PyTorch, and only PyTorch's allocator reports its memory "
            "segments."
        )
    if started_cuda() is None:
        return "The job is not using PyTorch on a GPU."
    backend = torch._C._cuda_getAllocatorBackend()
    if backend != "native":
        return f"The job uses the {backend} allocator, for which PyTorch records no segments."
    return None


def _snapshot_query() -> Query:
    """Build a query for the allocator's snapshot, with the arguments that this PyTorch takes.

    The private function's arguments have changed twice, each time along with the public one's.
    """
    torch = imported("torch")
    take, code = torch._C._cuda_memorySnapshot, torch.cuda.memory.memory_snapshot.__code__
    parameters = code.co_varnames[: code.co_argcount]
    if "include_traces" in parameters:
        return ask(take, (0, 0, False))  # every pool
    return ask(take, None) if "mempool_id" in parameters else ask(take)


def _count_blocks(can_wait: bool) -> int | None:
    stats = [cuda_stats(n, can_wait=can_wait) for n in range(started_cuda().device_count())]
    known = [each for each in stats if each]
    kinds = "active", "inactive_split", "segment"
    count: int = sum(each[kind]["all"]["current"] for each in known for kind in kinds)
    return count if len(known) == len(stats) else None


class _Taker(Component):
    title = "the GPU's segments"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.segments: list[dict[str, Any]] = []
        self.refusal: str | None = NO_MOMENT
        self.taken_at, self.is_after_step = 0.0, False
        self._missed, self._began = 0, monotonic()

    def fail(self, error: Exception) -> None:
        self._refuse(f"PyTorch did not return a snapshot: {describe(error)}.")

    def _refuse(self, reason: str) -> None:
        self.refusal = reason
        self.remove()

    def run(self) -> Task:
        self.after_each_step(self._on_step)
        while self.active and not self._is_hopeless(monotonic() - self._began):
            self.guarded(self._try, False)
            yield POLL_S

    def _is_hopeless(self, waited_s: float) -> bool:
        if self._missed > MOST_MISSED:
            return waited_s > LEAST_WAIT_S
        return waited_s > max(LONGEST_WAIT_S, WAIT_STEPS * self.steps.duration)

    def _on_step(self) -> None:
        self._missed += 1
        self._try(True)

    def _try(self, is_after_step: bool) -> None:
        # In mid-step a snapshot would show the step's own tensors, so a step's end comes first.
        patience_s = PATIENCE_S if is_after_step else 2 * max(PATIENCE_S, self.steps.duration)
        can_wait = monotonic() - self._began < patience_s
        read = functools.partial(read_allocator, can_wait=can_wait)
        has_history = read(ask(imported("torch")._C._cuda_isHistoryEnabled))
        if has_history:
            self._refuse(OWN_HISTORY)
        elif has_history is None or (count := _count_blocks(can_wait)) is None:
            return
        elif count > MOST_BLOCKS:
            self._refuse(
                f"The allocator has about {count:,} blocks. Listing more than {MOST_BLOCKS:,} "
                "would take too much of the job's time and memory."
            )
        elif (found := read(item(_snapshot_query(), "segments"))) is not None:
            self.segments, self.taken_at, self.is_after_step = found, monotonic(), is_after_step
            self.refusal = None if found else "PyTorch holds no memory on any GPU."
            self.remove()


def take_segments(context: Context, request: Request) -> Task:
    if obstacle := _obstacle():
        raise Refusal(obstacle)
    taker = _Taker(context)
    try:
        yield from taker.run()
    finally:
        taker.remove()
    if taker.refusal:
        raise Refusal(taker.refusal)
    fields = yield from pack(taker.segments)
    fields.update(t=taker.taken_at, is_after_step=taker.is_after_step)
    context.outbox.record("GpuSegments", **fields)
