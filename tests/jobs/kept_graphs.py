"""Piles up graphs in the way that its argument names, and answers questions between steps."""

import json
import os
import queue
import resource
import sys
import threading
import time

import torch

torch.set_num_threads(1)
torch.manual_seed(0)
weight, other = torch.randn(128, 128, requires_grad=True), torch.ones(1, requires_grad=True)
optimizer = torch.optim.SGD([other], 0.1)
total, count = torch.zeros(()), 0


def term(number):
    rows = torch.randn(512, 128, generator=torch.Generator().manual_seed(number))
    return (rows @ weight / 11).tanh().mean()


def add():
    global total, count
    loss = term(count)
    if sys.argv[1] == "spent":
        loss.backward()
    total += loss
    count += 1


def gradient_is_exact():
    again = torch.zeros(())
    for number in range(count):
        again += term(number)
    late, fresh = (torch.autograd.grad(each, weight)[0] for each in (total, again))
    return torch.equal(late, fresh)


def late_error():
    try:
        torch.autograd.grad(total + weight.sum(), weight)
    except RuntimeError as error:
        return str(error)


def nodes():
    found, node = 0, total.grad_fn
    while node is not None and node.next_functions:
        found, node = found + 1, node.next_functions[0][0]
    return found


def spilled():
    """The bytes in its open files that have no name."""
    found = (f"/proc/self/fd/{number}" for number in os.listdir("/proc/self/fd"))
    files = [os.stat(x) for x in found if int(os.path.basename(x)) > 2 and os.path.isfile(x)]
    return sum(file.st_size for file in files if not file.st_nlink)


def limit_files(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def restart():
    global total, count
    total, count = torch.zeros(()), 0


questions = queue.SimpleQueue()
threading.Thread(target=lambda: [*map(questions.put, sys.stdin)], daemon=True).start()
for _ in range(int(sys.argv[2])):
    add()
print("ready", flush=True)
while True:
    add()
    optimizer.step()
    time.sleep(0.03)
    if not questions.empty():
        print("=", json.dumps(eval(questions.get())), flush=True)
