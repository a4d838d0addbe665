"""PyTorch jobs that lose time outside their own code. `python slow_torch.py CASE`.

A comment `# CASE` marks the line that a user would have to edit. Each answers a line of input.
"""

import gc
import json
import multiprocessing
import os
import queue
import sys
import threading
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

CASE = sys.argv[1]
torch.manual_seed(0)
torch.set_num_threads(1)
net = nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 256))
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
questions = queue.SimpleQueue()
profiler = None


def listen():
    while line := os.read(0, 100):
        questions.put(line.decode().strip())


def answer(question):
    global profiler
    if question == "profile":
        profiler = torch.profiler.profile()
        profiler.__enter__()
    if question == "stop":
        profiler.__exit__(None, None, None)
    events = len(profiler.events()) if question == "stop" else None
    state = {"threads": torch.get_num_threads(), "wait": gc.get_threshold()[2], "events": events}
    print("=", json.dumps(state), flush=True)


def update(batch):
    optimizer.zero_grad()
    (net(batch) - batch).square().mean().backward()
    optimizer.step()
    if not questions.empty():
        answer(questions.get())


def train(between=lambda: None):
    update(torch.randn(256, 256))
    print("ready", flush=True)
    while True:
        update(torch.randn(256, 256))
        between()


def steady():
    train(lambda: time.sleep(0.02))


def many_threads():
    torch.set_num_threads(24)  # many_threads
    update(torch.randn(256, 256))
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), {max(os.sched_getaffinity(0))})
    train()


def under_a_quota():
    train()


def pair_up():
    return [[n] for n in range(60_000)]  # many_objects


def many_objects():
    corpus = [{"tokens": [n]} for n in range(150_000)]
    train(lambda: (pair_up(), len(corpus)))


def asked_collections():
    corpus = [{"tokens": [n]} for n in range(150_000)]
    train(lambda: (gc.collect(), len(corpus)))  # asked_collections


class Locked(Dataset):
    lock = multiprocessing.Lock()

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        if index == 1600:
            self.lock.acquire()
        with self.lock:  # stuck_worker
            return torch.randn(256)


def simulate(pipe):
    while True:
        pipe.recv()


def silent_environment():
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=simulate, args=(theirs,), daemon=True).start()
    print("ready", flush=True)
    for _ in range(300):
        update(torch.randn(8, 256))
        time.sleep(0.02)
    ours.send("step")
    ours.recv()  # silent_environment


def stuck_worker():
    print("ready", flush=True)
    for batch in DataLoader(Locked(), 8, num_workers=1):
        update(batch)
        time.sleep(0.02)


threading.Thread(target=listen, daemon=True).start()
globals()[CASE]()
