"""A snapshot of PyTorch's CUDA allocator, as `torch.cuda.memory._dump_snapshot` writes one.

It holds only dicts, lists, numbers and strings. mlwatch writes pickles, and never loads one.
"""

from __future__ import annotations

import pickle
from itertools import accumulate
from typing import Any, BinaryIO

from mlwatch.errors import InputError
from mlwatch.export.selection import Selection
from mlwatch.recording.records import ALLOCATED, FREE, PENDING, CachePool, GpuSegments, Segment

PROTOCOL = 4  # the viewer has an unpickler of its own, which knows no later one
_STATES = {ALLOCATED: "active_allocated", PENDING: "active_pending_free", FREE: "inactive"}


def _segment(segment: Segment, pool: CachePool) -> dict[str, Any]:
    columns = accumulate(segment.sizes), segment.sizes, segment.roundings, segment.states
    blocks: list[dict[str, Any]] = [
        {
            "address": segment.address + end - size,
            "size": size,
            "requested_size": 0 if state == FREE else size - rounding,
            "state": _STATES[state],
            "frames": [],
        }
        for end, size, rounding, state in zip(*columns, strict=True)
    ]
    active = [block for block in blocks if block["state"] != _STATES[FREE]]
    return {
        "device": pool.device,
        "address": segment.address,
        "total_size": sum(segment.sizes),
        "allocated_size": sum(b["size"] for b in active if b["state"] == _STATES[ALLOCATED]),
        "active_size": sum(block["size"] for block in active),
        "requested_size": sum(block["requested_size"] for block in active),
        "stream": pool.stream,
        "segment_type": "small" if pool.is_small else "large",
        "segment_pool_id": pool.owner,
        "is_expandable": segment.is_expandable,
        "frames": [],
        "blocks": blocks,
    }


def write_snapshot(snapshot: GpuSegments, file: BinaryIO) -> None:
    segments = [_segment(each, snapshot.pools[each.pool]) for each in snapshot.segments]
    # The viewer offers only the devices that have a trace, and draws the state after its last
    # entry. This is the entry that PyTorch itself makes for a snapshot.
    traces: list[list[dict[str, Any]]] = [[] for _ in range(snapshot.last_device + 1)]
    for device in {pool.device for pool in snapshot.pools}:
        active = sum(each["active_size"] for each in segments if each["device"] == device)
        traces[device] = [
            {"action": "snapshot", "addr": 0, "size": active, "stream": 0, "frames": []}
        ]
    pickle.dump({"segments": segments, "device_traces": traces}, file, PROTOCOL)


def write(selection: Selection, file: BinaryIO) -> None:
    """Write the last allocator snapshot in the range, whichever process it is from."""
    snapshots = (each for each in selection.records() if isinstance(each, GpuSegments))
    last = max(snapshots, key=lambda each: each.t, default=None)
    if last is None:
        where = "The recording" if selection.is_whole else "That range"
        raise InputError(
            f"{where} has no snapshot of a GPU's memory segments.",
            hint="Take one while a PyTorch job is being recorded: mlwatch segments PID",
        )
    write_snapshot(last, file)
