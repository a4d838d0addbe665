"""The map of a snapshot: each pool's segments laid end to end, at any number of pixels."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from mlwatch.recording.records import ALLOCATED, FREE, PENDING, CachePool, GpuSegments, Segment
from mlwatch.units import format_bytes
from mlwatch.views.segments import pool_name, segments_by_pool

UNUSED = "u"
KINDS = {
    ALLOCATED: "In use",
    PENDING: "Waiting for another stream",
    FREE: "Free in a split segment",
    UNUSED: "Unused segment",
}


def _kinds(segment: Segment) -> str:
    is_unused = set(segment.states) == {FREE}
    return UNUSED * len(segment.states) if is_unused else segment.states


class Ribbon:
    """One pool's segments laid end to end. Positions along it are shares of its length."""

    def __init__(self, pool: CachePool, segments: list[Segment]) -> None:
        self._segments = segments
        self._sizes = np.array([size for each in segments for size in each.sizes], float)
        self._kinds = np.array(list("".join(map(_kinds, segments))))
        self.bytes = float(self._sizes.sum())
        self.title = f"cuda:{pool.device}  {pool_name(pool)}: {format_bytes(self.bytes)}"
        if len(segments) < pool.segments:
            self.title += f" of {format_bytes(pool.reserved)}"
        self._block_edges = np.append(0, self._sizes.cumsum()) / self.bytes
        self._first_blocks = np.cumsum([0, *(len(each.sizes) for each in segments)])
        self.segment_edges: NDArray[np.float64] = self._block_edges[self._first_blocks]

    def shares(self, pixels: int) -> NDArray[np.float64]:
        """Return each pixel's share of each of KINDS, so that gaps under a pixel still add up."""
        edges, columns = np.linspace(0, 1, pixels + 1), []
        for kind in KINDS:
            so_far = np.append(0, (self._sizes * (self._kinds == kind)).cumsum()) / self.bytes
            columns.append(np.diff(np.interp(edges, self._block_edges, so_far)) * pixels)
        return np.stack(columns, axis=1)

    def describe(self, place: float) -> str:
        block = int(np.searchsorted(self._block_edges[1:-1], place, "right"))
        segment = self._segments[int(np.searchsorted(self._first_blocks, block, "right")) - 1]
        return (
            f"{KINDS[self._kinds[block]]}: {format_bytes(self._sizes[block])}\n"
            f"Segment of {format_bytes(sum(segment.sizes))} at {segment.address:#x}"
        )


def ribbons_of(snapshot: GpuSegments) -> list[Ribbon]:
    return [Ribbon(pool, segments) for pool, segments in segments_by_pool(snapshot) if segments]
