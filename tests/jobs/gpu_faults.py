"""Faults of a job on a GPU. `python gpu_faults.py CASE DEVICE`.

A comment `# CASE` marks the line that a user would have to edit.
"""

import ctypes
import gc
import itertools
import select
import sys
import threading
import time

import torch
from torch import nn

MIB, DEVICE = 2**20, sys.argv[2]
torch.set_num_threads(1)
net = nn.Sequential(nn.Linear(64, 128), nn.Tanh(), nn.Linear(128, 64)).to(DEVICE)
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)


def block(mebibytes):
    return torch.empty(mebibytes * MIB, dtype=torch.uint8, device=DEVICE)


def steps():
    for number in itertools.count():
        optimizer.zero_grad()
        net(torch.randn(64, 64, device=DEVICE)).square().mean().backward()
        optimizer.step()
        if number == 2:
            print("ready", flush=True)
        yield number
        time.sleep(0.02)


def ever_larger():
    """No cached segment is large enough for the next request."""
    for number in steps():
        if number % 40 == 0:
            block(32 + 2 * min(number // 40, 120))


def near_its_limit():
    ballast = block(2048)
    for number in steps():
        if number == 1 and ballast.is_cuda:
            total = torch.cuda.get_device_properties(0).total_memory
            limit = torch.cuda.memory_reserved() + 8 * MIB
            torch.cuda.set_per_process_memory_fraction(limit / total)


def behind_pytorchs_back():
    """As another library would."""
    for _ in steps():
        if DEVICE == "cuda":
            address, size = ctypes.c_uint64(), ctypes.c_size_t(2 * MIB)
            assert ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(address), size) == 0
        else:
            malloc = ctypes.CDLL(None).malloc
            malloc.restype = ctypes.c_void_p
            ctypes.memset(malloc(MIB // 8), 1, MIB // 8)


class Node:
    def __init__(self, parent=None):
        self.value, self.child = torch.ones(128, 256, device=DEVICE), None
        if parent:
            parent.child, self.parent = self, parent  # in_cycles


def in_cycles():
    gc.collect()
    gc.disable()  # as jobs of many ranks do, to keep in step
    for _ in steps():
        Node(Node())


def endless_kernel():
    """Once it is told to. On the CPU it waits for an event instead."""
    for _ in steps():
        if select.select([sys.stdin], [], [], 0)[0]:
            finish = threading.Event().wait
            if DEVICE == "cuda":
                torch.cuda._sleep(10**12)  # cycles
                finish = torch.zeros((), device=DEVICE).item
            finish()  # endless_kernel


globals()[sys.argv[1]]()
