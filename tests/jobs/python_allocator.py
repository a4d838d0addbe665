"""Trains beside a thread whose CUDA allocator calls Python under its mutex, as vLLM's does.

Reading the counters then would wait for that mutex with the GIL held, for ever. Here it exits.
"""

import os
import sys
import threading
import time

import torch
from one_pretend_gpu import pretend_gpu

in_allocator, level = False, 0


def counters(index):
    if in_allocator:
        os._exit(70)
    if sys.argv[1] == "pluggable":
        raise RuntimeError("CUDAPluggableAllocator does not yet support getDeviceStats")
    figures = {"all": {"current": level, "peak": 2**30}}
    return {"allocated_bytes": figures, "reserved_bytes": figures, "num_alloc_retries": 0}


def allocate():
    global in_allocator
    in_allocator, deadline = True, time.monotonic() + 0.02
    while time.monotonic() < deadline:
        pass
    in_allocator = False


def serve():
    while True:
        allocate()
        time.sleep(0.05)


optimizer = torch.optim.SGD([weight := torch.ones(2, requires_grad=True)], 0.1)
optimizer.step()
pluggable = object.__new__(torch.cuda.CUDAPluggableAllocator)
pretend_gpu(counters)
threading.Thread(target=serve, daemon=True).start()
print("ready", flush=True)
while True:
    allocate()
    level = 2**30
    weight.sum().backward()
    level = 2**20
    optimizer.step()
