"""Turn PyTorch's snapshot into a record of bounded size, whose totals are exact."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Generator
from typing import Any

MOST_SEGMENTS, MOST_BLOCKS, MOST_POOLS = 8_000, 50_000, 2_000
BLOCKS_AT_ONCE = 2_000
ALLOCATED, PENDING, FREE = "a", "p", "f"
# PyTorch's documentation and its code differ over the name of the third state.
_STATES = {"active_allocated": ALLOCATED, "inactive": FREE}


class _Segment:
    def __init__(self, raw: dict[str, Any]) -> None:
        owner, is_small = tuple(raw["segment_pool_id"]), raw["segment_type"] == "small"
        self.pool = raw["device"], owner, raw["stream"], is_small
        self.address, self.is_expandable = raw["address"], bool(raw.get("is_expandable"))
        self.sizes: list[int] = []
        self.roundings: list[int] = []
        self.states: list[str] = []
        self.largest_gap = 0
        self.bytes: Counter[str] = Counter()  # by state

    def add(self, block: dict[str, Any], may_merge: bool) -> None:
        size, state = block["size"], _STATES.get(block["state"], PENDING)
        # A free block still has the request of its last user.
        rounding = 0 if state == FREE else min(max(size - block["requested_size"], 0), size)
        self.bytes[state] += size
        if state == FREE:
            self.largest_gap = max(self.largest_gap, size)
        if may_merge and state != FREE and self.states[-1:] == [state]:
            self.sizes[-1] += size
            self.roundings[-1] += rounding
        else:
            self.sizes.append(size)
            self.roundings.append(rounding)
            self.states.append(state)

    @property
    def is_split(self) -> bool:
        return bool(self.bytes[ALLOCATED] or self.bytes[PENDING])

    @property
    def split_bytes(self) -> int:
        return self.bytes[FREE] if self.is_split else 0

    def row(self, pool: int) -> list[Any]:
        blocks = self.sizes, self.roundings, "".join(self.states)
        return [pool, self.address, self.is_expandable, *blocks]


def _totals(segments: list[_Segment]) -> dict[str, Any]:
    device, owner, stream, is_small = segments[0].pool
    return {
        "device": device,
        "owner": owner,
        "stream": stream,
        "is_small": is_small,
        "segments": len(segments),
        "allocated": sum(each.bytes[ALLOCATED] for each in segments),
        "pending": sum(each.bytes[PENDING] for each in segments),
        "free_in_split": sum(each.split_bytes for each in segments),
        "free_in_unused": sum(each.bytes[FREE] for each in segments if not each.is_split),
        "largest_gap": max(each.largest_gap for each in segments),
    }


def _those_that_fit(segments: list[_Segment]) -> list[_Segment]:
    """Return the segments that fit in a record, preferring those that waste the most memory."""
    kept: list[_Segment] = []
    room = MOST_BLOCKS
    for segment in sorted(segments, key=lambda each: (-each.split_bytes, -each.largest_gap)):
        if len(kept) < MOST_SEGMENTS and len(segment.sizes) <= room:
            kept.append(segment)
            room -= len(segment.sizes)
    return sorted(kept, key=lambda each: each.address)


def pack(raw_segments: list[dict[str, Any]]) -> Generator[float, None, dict[str, Any]]:
    """Return, as a task, the fields of a `GpuSegments` record. It empties `raw_segments`."""
    is_merged = sum(len(raw["blocks"]) for raw in raw_segments) > MOST_BLOCKS
    by_pool: dict[Any, list[_Segment]] = defaultdict(list)
    count = 0
    while raw_segments:
        raw = raw_segments.pop()
        segment = _Segment(raw)
        by_pool[segment.pool].append(segment)
        for block in raw["blocks"]:
            segment.add(block, is_merged)
            count += 1
            if count % BLOCKS_AT_ONCE == 0:
                yield 0.002
    if len(by_pool) > MOST_POOLS:
        raise ValueError(f"its allocator has more than {MOST_POOLS:,} pools")
    numbers = {pool: number for number, pool in enumerate(sorted(by_pool))}
    kept = _those_that_fit([segment for same in by_pool.values() for segment in same])
    return {
        "pools": [_totals(by_pool[pool]) for pool in numbers],
        "segments": [segment.row(numbers[segment.pool]) for segment in kept],
        "is_merged": is_merged,
    }
