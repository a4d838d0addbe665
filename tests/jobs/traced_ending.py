"""Trains until it sees a profiler running, and then ends or stops stepping, as its case says."""

import os
import sys
import threading
import time
import types

import torch

CASE = sys.argv[1]
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
is_traced, was_traced = torch.autograd._profiler_enabled, threading.Event()


def step():
    model(torch.ones(4)).backward()
    optimizer.step()
    time.sleep(0.05)


def train():
    step()
    print("ready", flush=True)
    while not is_traced():
        step()
    was_traced.set()
    while CASE == "daemon":
        model(torch.ones(4))
        time.sleep(0.05)


def pretend_gpu(version):
    """The real profiler runs, on the host. This tells what CUPTI would see as it ends."""
    step()
    torch.version.cuda = version
    torch.cuda.is_initialized = lambda: True
    torch.cuda.device_count = lambda: 0
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.cuda.current_stream = lambda: types.SimpleNamespace(query=lambda: print("called CUDA"))

    def synchronize():
        print("teardown", os.environ.get("TEARDOWN_CUPTI"), flush=True)
        raise RuntimeError("called a synchronizing CUDA operation")

    torch.cuda.synchronize = synchronize


if CASE == "gpu":
    pretend_gpu(sys.argv[2])
    for _ in range(2):
        train()
        while is_traced() and _ == 0:
            step()
elif CASE in ("thread", "daemon"):
    threading.Thread(target=train, daemon=CASE == "daemon").start()
    was_traced.wait()
else:
    train()
while CASE == "no more steps" and is_traced():
    torch.ones(4).sum()
    time.sleep(0.05)
print("finished", flush=True)
if CASE == "raises":
    raise ValueError("its own")
