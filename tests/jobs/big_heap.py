"""Fills glibc's heap as told. Its blocks are not written to, so they take up no real memory."""

import ctypes
import json
import sys
import threading

libc = ctypes.CDLL(None)
libc.malloc.restype, libc.malloc.argtypes = ctypes.c_void_p, [ctypes.c_size_t]
libc.free.argtypes = [ctypes.c_void_p]
M_MMAP_THRESHOLD = -3
libc.mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
blocks = []


def allocate(count, size):
    blocks.extend(libc.malloc(size) for _ in range(count))
    assert all(blocks)


def allocate_in_a_thread(count, size):
    """Which has an arena of its own."""
    thread = threading.Thread(target=allocate, args=(count, size))
    thread.start()
    thread.join()


def write_to_all(size):
    for block in blocks:
        ctypes.memset(block, 1, size)


def free_every_other():
    """The last stays, so the heap cannot shrink."""
    for block in blocks[-2::-2]:
        libc.free(block)
    del blocks[-2::-2]


def heap():
    return sys.modules[sys.modules["_mlwatch_probe.probe"].__package__ + ".core.memory"].heap()


def step():
    sys.modules["_mlwatch_probe.probe"].current().mark_step()


# Enough for the heap to count as in use.
ballast = [bytes(1000) for _ in range(4000)]
print("ready", flush=True)
for line in sys.stdin:
    print("=", json.dumps(eval(line)), flush=True)
