"""Threads that change tensors and containers in every way, as fast as they can."""

import collections
import sys
import threading

import numpy as np
import torch

torch.set_num_threads(1)
sys.setswitchinterval(1e-4)
weights = [torch.nn.Parameter(torch.randn(300, 300)) for _ in range(3)]
# PyTorch itself can deadlock when two threads build graphs on one parameter.
own_weight = torch.nn.Parameter(torch.randn(300, 300))
slots = [torch.zeros(4) for _ in range(5)]
table, recent, members = {}, collections.deque(maxlen=30), set()
optimizer = torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], lr=0.1)
rounds = collections.Counter()


def gradients():
    sum(weight.sum() for weight in weights).backward()
    for weight in weights:
        weight.grad = None


def histories():
    for _ in range(20):
        slots[0] += own_weight[0, :4].tanh()
    slots[0].detach_()
    slots[1] = (own_weight * 2)[0]
    slots[1].mul_(2)


def storages():
    slots[2].set_(torch.zeros(100_000))
    slots[3].data = torch.from_numpy(np.zeros(50_000, "float32"))
    slots[4].resize_(2, 2, 2, 2, 2, 2, 1 + rounds["storages"] % 50)
    slots[4].resize_(3)


def containers():
    number = rounds["containers"]
    table[number] = tuple(np.zeros(3) for _ in range(12))
    table.pop(number - 40, None)
    recent.append({"n": [number] * 5})
    members.symmetric_difference_update({number % 97})


def training():
    optimizer.step()


def repeat(work):
    while not done.is_set():
        work()
        rounds[work.__name__] += 1


done = threading.Event()
threads = [
    threading.Thread(target=repeat, args=(work,))
    for work in (gradients, histories, storages, containers, training)
]
for thread in threads:
    thread.start()
print("ready", flush=True)
sys.stdin.read()
done.set()
for thread in threads:
    thread.join()
