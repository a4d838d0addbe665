"""Loops that a GPU job has, on the CPU, with counters that pretend. `pretend_gpu_loops.py CASE`."""

import os
import sys
import threading
import time

import torch
from one_pretend_gpu import pretend_gpu
from torch import nn

MIB = 2**20
counts = {"current": 100 * MIB, "peak": 400 * MIB, "allocated": 0}
model = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
optimizer = torch.optim.SGD(model.parameters(), 0.01)
optimizer.step()


def counters(index):
    return {
        "allocated_bytes": {"all": dict(counts)},
        "reserved_bytes": {"all": dict(counts)},
        "num_alloc_retries": 0,
    }


torch.cuda.mem_get_info = lambda _: (2**33, 2**34)
pretend_gpu(counters)


def spin():
    while True:
        sum(range(1000))


def train():
    model(torch.ones(4)).sum().backward()
    optimizer.step()


def beside_other_threads():
    """One blocks in a call that no list knows, as Inductor's does, and one never rests."""
    import torch._inductor.compile_fx  # noqa: F401

    threading.Thread(target=os.read, args=(os.pipe()[0], 1), daemon=True).start()
    threading.Thread(target=spin, daemon=True).start()
    return train


def without_steps():
    return lambda: torch.ones(200, 200) @ torch.ones(200, 200)


def replaying():
    torch.cuda.CUDAGraph.replay = lambda self: time.sleep(0.01)
    forward, update = (object.__new__(torch.cuda.CUDAGraph) for _ in range(2))
    return lambda: (forward.replay(), update.replay())


def generating():
    """As `generate` does, it binds `__call__` once for all of its tokens."""
    call = model.__call__
    return lambda: (call(torch.ones(4)), time.sleep(0.02))


def with_working_space():
    """Within one operator the allocator hands out 49 MiB more, which no tensor shows."""
    torch.Tensor.device = property(lambda _: torch.device("cuda:0"))

    def take_and_give_back(tensor):
        counts["allocated"] += 49 * MIB
        return tensor

    def step():
        hidden = model(torch.ones(4))
        with torch.autograd.graph.saved_tensors_hooks(take_and_give_back, lambda each: each):
            loss = hidden.sin().sum()  # the peak
        loss.backward()
        optimizer.step()
        time.sleep(0.02)

    return step


turn = globals()[sys.argv[1]]()
print("ready", flush=True)
while True:
    turn()
