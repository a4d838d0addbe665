"""A snapshot of PyTorch's CUDA allocator, as figures and words."""

from __future__ import annotations

from itertools import accumulate, groupby

import msgspec

from mlwatch.recording import Recording, names
from mlwatch.recording.gpus import gpus_of
from mlwatch.recording.records import FREE, CachePool, GpuSegments, Segment
from mlwatch.units import format_bytes, format_clock
from mlwatch.views.wording import Facts

COST = "The job pauses while PyTorch lists its memory blocks. mlwatch does not synchronise the GPU."


class Usage(msgspec.Struct, frozen=True, kw_only=True):
    """The totals of some CUDA cache segments. `reserved` is the sum of the four sizes after it."""

    segments: int
    reserved: int
    allocated: int
    pending: int  # freed, but another stream may still be using it
    free_in_split: int  # in segments of which a part is in use
    free_in_unused: int
    largest_gap: int  # the largest free block, in either kind of segment


class Gap(msgspec.Struct, frozen=True, kw_only=True):
    offset: int
    bytes: int


class SegmentUse(msgspec.Struct, frozen=True, kw_only=True):
    address: int
    bytes: int
    is_expandable: bool
    gaps: list[Gap]


class PoolUse(Usage, frozen=True, kw_only=True):
    name: str
    kind: str  # `small` or `large`
    stream: int
    private_pool: tuple[int, int] | None
    map: list[SegmentUse]


class DeviceUse(Usage, frozen=True, kw_only=True):
    device: str
    pools: list[PoolUse]


class SegmentsReport(msgspec.Struct, frozen=True, kw_only=True):
    t: float
    is_after_step: bool  # or else the job was waiting
    devices: list[DeviceUse]
    notes: list[str]


def has_cuda_cache(process: Recording) -> bool:
    """Return whether the process reports reserved GPU memory, which only PyTorch does."""
    return any(len(process.series(names.gpu(gpu.key, "reserved"))) for gpu in gpus_of(process))


def pool_name(pool: CachePool) -> str:
    stream = f"stream {pool.stream:#x}" if pool.stream else "default stream"
    owner = f", private pool {pool.owner}" if any(pool.owner) else ""
    return f"{'Small' if pool.is_small else 'Large'} blocks, {stream}{owner}"


def segments_by_pool(snapshot: GpuSegments) -> list[tuple[CachePool, list[Segment]]]:
    """Return each pool with its segments, by device, and the largest pool of a device first."""
    pairs: list[tuple[CachePool, list[Segment]]] = [(pool, []) for pool in snapshot.pools]
    for segment in snapshot.segments:
        pairs[segment.pool][1].append(segment)
    return sorted(pairs, key=lambda pair: (pair[0].device, -pair[0].reserved))


def _usage(pools: list[CachePool]) -> dict[str, int]:
    summed = (name for name in Usage.__struct_fields__ if name != "largest_gap")
    sums = {name: sum(getattr(pool, name) for pool in pools) for name in summed}
    return sums | {"largest_gap": max(pool.largest_gap for pool in pools)}


def _segment_use(segment: Segment) -> SegmentUse:
    blocks = zip(accumulate(segment.sizes), segment.sizes, segment.states, strict=True)
    return SegmentUse(
        address=segment.address,
        bytes=sum(segment.sizes),
        is_expandable=segment.is_expandable,
        gaps=[Gap(offset=end - size, bytes=size) for end, size, state in blocks if state == FREE],
    )


def _pool_use(pool: CachePool, segments: list[Segment]) -> PoolUse:
    return PoolUse(
        name=pool_name(pool),
        kind="small" if pool.is_small else "large",
        stream=pool.stream,
        private_pool=pool.owner if any(pool.owner) else None,
        map=[_segment_use(segment) for segment in segments],
        **_usage([pool]),
    )


def omissions(snapshot: GpuSegments) -> list[str]:
    """Return notes on what the map and the exported file leave out."""
    notes = []
    if snapshot.is_merged:
        notes.append("There were so many blocks that adjacent allocated ones are shown as one.")
    count = sum(pool.segments for pool in snapshot.pools)
    if count > len(snapshot.segments):
        notes.append(
            f"Only {len(snapshot.segments):,} of the {count:,} segments are listed. The totals "
            "cover all of them."
        )
    return notes


def report_of(snapshot: GpuSegments) -> SegmentsReport:
    devices = []
    for index, group in groupby(segments_by_pool(snapshot), lambda pair: pair[0].device):
        pairs = list(group)
        pools, usage = [_pool_use(*pair) for pair in pairs], _usage([pool for pool, _ in pairs])
        devices.append(DeviceUse(device=f"cuda:{index}", pools=pools, **usage))
    notes = omissions(snapshot)
    if any(segment.is_expandable for segment in snapshot.segments):
        notes.append(
            "With expandable segments, PyTorch can also release any whole page inside a free gap."
        )
    return SegmentsReport(
        t=snapshot.t, is_after_step=snapshot.is_after_step, devices=devices, notes=notes
    )


def headline(device: DeviceUse) -> str:
    return (
        f"{device.device} reserves {format_bytes(device.reserved)}, of which "
        f"{format_bytes(device.free_in_split)} is free inside segments that are partly in use. "
        f"The largest free gap is {format_bytes(device.largest_gap)}."
    )


def moment(report: SegmentsReport, *, with_time: bool = False) -> str:
    at = f" at {format_clock(report.t)}," if with_time else ""
    return f"Taken{at} {'right after a step' if report.is_after_step else 'while the job waited'}."


def usage_facts(usage: Usage) -> Facts:
    count = f"{usage.segments:,} segment{'' if usage.segments == 1 else 's'}"
    facts = [
        ("Reserved", f"{format_bytes(usage.reserved)} in {count}"),
        ("Allocated", format_bytes(usage.allocated)),
    ]
    if usage.pending:
        facts.append(("Waiting for another stream", format_bytes(usage.pending)))
    return [
        *facts,
        ("Free in split segments", format_bytes(usage.free_in_split)),
        ("Free in unused segments", format_bytes(usage.free_in_unused)),
        ("Largest free gap", format_bytes(usage.largest_gap)),
    ]
