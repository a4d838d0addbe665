"""Trains on the CPU, beside a stand-in for PyTorch's CUDA allocator.

It follows torch/csrc/cuda/Module.cpp and c10/cuda/CUDACachingAllocator.cpp. Each line of input is
JSON that changes `setting`. Where the real allocator would deadlock or stall, the job exits.
"""

import collections
import json
import os
import random
import sys
import threading
import time
import types

import torch

MIB = 2**20
STATES = {"a": "active_allocated", "p": "active_pending_free", "f": "inactive"}
USUAL = {
    "release": "2.13",
    "backend": "native",
    "started": True,
    "history": False,
    "layout": "known",
    "claimed_blocks": None,
    "allocating": False,  # another thread holds the allocator's mutex, and needs the GIL
}
setting, calls = dict(USUAL), []


def segment(address, blocks, device=0, stream=0, pool=(0, 0), small=False):
    """`blocks` are pairs of a state and a size."""
    made, at = [], address
    for state, size in blocks:
        fields = {"address": at, "size": size, "requested_size": size - 100, "frames": []}
        made.append({**fields, "state": STATES[state]})
        at += size
    active = [block for block in made if block["state"] != "inactive"]
    return {
        "device": device,
        "address": address,
        "total_size": at - address,
        "allocated_size": sum(size for state, size in blocks if state == "a"),
        "active_size": sum(block["size"] for block in active),
        "requested_size": sum(block["requested_size"] for block in active),
        "stream": stream,
        "segment_type": "small" if small else "large",
        "segment_pool_id": pool,
        "is_expandable": False,
        "frames": [],
        "blocks": made,
    }


def known():
    def at(number, text, unit=MIB, **where):
        blocks = [(word[0], int(word[1:]) * unit) for word in text.split()]
        return segment(0x7F0000000000 + number * 2**30, blocks, **where)

    return [
        at(0, "a100 f60 a40 f56"),
        at(1, "f128"),
        at(2, "a2 a14 p4"),
        at(3, "a512 f1536", 1024, small=True),
        at(4, "f30 a10", stream=0x55D0C0DE),
        at(5, "a20 f2", pool=(1, 0)),
        at(6, "a8 f12", device=1),
    ]


def scattered(count=60, most_blocks=9):
    draw, segments = random.Random(0), []
    for number in range(count):
        small, blocks = number % 3 == 0, []
        for _ in range(draw.randint(1, most_blocks)):
            is_free = draw.random() < 0.4 and not (blocks and blocks[-1][0] == "f")
            blocks.append(("f" if is_free else "a", draw.randint(2, 90) * (4096 if small else MIB)))
        segments.append(segment(0x7F0000000000 + number * 2**33, blocks, small=small))
    return segments


LAYOUTS = {"known": known, "scattered": scattered, "huge": lambda: scattered(12_000, 20)}
LAYOUTS["empty"] = list
segments = known()


def enter_allocator():
    if setting["allocating"] or not setting["started"]:
        os._exit(70)


def counters(index):
    enter_allocator()
    if setting["backend"] == "pluggable":
        raise RuntimeError("CUDAPluggableAllocator does not yet support getDeviceStats.")
    own = [each for each in segments if each["device"] == index]
    figures = {
        "allocated_bytes": sum(each["allocated_size"] for each in own),
        "reserved_bytes": sum(each["total_size"] for each in own),
        "active": setting["claimed_blocks"] or sum(len(each["blocks"]) for each in own),
        "segment": len(own),
    }
    stats = collections.defaultdict(lambda: {"all": {"current": 0, "peak": 0}}, num_alloc_retries=0)
    stats.update({name: {"all": {"current": n, "peak": n}} for name, n in figures.items()})
    return stats


def snapshot(*args):
    enter_allocator()
    calls.append(args)
    if setting["history"]:
        os._exit(71)
    if setting["backend"] != "native":
        raise RuntimeError(f"Calling snapshot with backend:{setting['backend']} is not meaningful.")
    if len(args) != (setting["release"] != "2.1"):
        raise TypeError("_cuda_memorySnapshot() got the wrong number of arguments")
    if setting["release"] == "2.8" and args[0] is not None and len(args[0]) != 2:
        raise RuntimeError("mempool_id must be a tuple of 2 integers")
    return {"segments": list(segments), "device_traces": [[], []]}


PUBLIC = {
    "2.1": lambda: None,
    "2.8": lambda mempool_id=None: None,
    "2.13": torch.cuda.memory.memory_snapshot,
}


def obey():
    global segments
    for line in sys.stdin:
        setting.update(USUAL, **json.loads(line))
        torch.cuda.memory.memory_snapshot = PUBLIC[setting["release"]]
        segments = LAYOUTS[setting["layout"]]()
        blocks = [block for each in segments for block in each["blocks"]]
        free = sum(block["size"] for block in blocks if block["state"] == "inactive")
        print("=", json.dumps({"calls": calls, "free": free}), flush=True)
        calls.clear()
        while setting["allocating"]:
            sum(range(1000))


optimizer = torch.optim.SGD([weight := torch.ones(2, requires_grad=True)], 0.1)
optimizer.step()
device = types.SimpleNamespace(name="Pretended", total_memory=80 * 2**30)
# The allocator that `obey` is within calls Python, so a question would deadlock there.
pluggable = object.__new__(torch.cuda.CUDAPluggableAllocator)
torch.cuda.is_initialized = lambda: setting["started"]
torch.cuda.device_count = lambda: 2
torch.cuda.get_device_properties = lambda index: device
torch.cuda.current_device = lambda: 0
torch.cuda.is_current_stream_capturing = lambda: False
torch.cuda.get_per_process_memory_fraction = lambda index: 1.0
torch.cuda.synchronize = torch.cuda.init = lambda *_: os._exit(72)
torch._C._cuda_memoryStats, torch._C._cuda_memorySnapshot = counters, snapshot
torch._C._cuda_getAllocatorBackend = lambda: setting["backend"]
torch._C._cuda_isHistoryEnabled = lambda: setting["history"]
threading.Thread(target=obey, daemon=True).start()
print("ready", flush=True)
while True:
    weight.sum().backward()
    optimizer.step()
    if "busy" in sys.argv:  # so that only its own thread finds a safe moment
        sum(range(200_000))
    else:
        time.sleep(0.01)
