"""A comprehension that is under way, a backlog, and cycles with arrays' worth of bytes in them."""

import gc
import queue
import sys
import weakref

gc.disable()
backlog = queue.SimpleQueue()
for _ in range(100):
    backlog.put(bytes(10_000))


class Young:
    pass


def wait(number, young):
    if number == 60:
        print("ready", flush=True)
        sys.stdin.readline()
        alive = weakref.ref(young.pop())
        print("=", int(alive() is not None), flush=True)
        sys.stdin.readline()
    return bytes(10_000)


def build(young):
    scale = 2
    rows = {key: [wait(n, young) * scale for n in range(key)] for key in (5, 10, 100)}
    return len(rows)


build([Young()])
