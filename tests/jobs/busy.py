"""`busy.py STATE [BLAS_LIBRARY]`: keeps its threads where an attach is most likely to hurt.

Each round of work checks its own result. When its input ends, it prints how many rounds each
thread made; any fault goes to standard error.
"""

import ctypes
import gc
import os
import select
import signal
import sys
import threading
import time
import warnings

done = threading.Event()
libc = ctypes.CDLL(None)
libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
shared = {"rows": [[n] * 20 for n in range(200)]}


def allocator():
    blocks = [(libc.malloc(size), size) for size in range(1000, 300_000, 15_000)]
    for address, size in blocks:
        ctypes.memset(address, size % 251, size)
    for address, size in blocks:
        assert ctypes.string_at(address, size).count(size % 251) == size
        libc.free(address)
    shared["buffers"] = [bytearray(600 + n) for n in range(200)]


class Cycle:
    def __init__(self, freed):
        self.itself, self.freed = self, freed

    def __del__(self):
        self.freed.append(None)


def collector():
    freed = []
    for _ in range(300):
        shared["cycle"] = Cycle(freed)
    del shared["cycle"]
    # Another thread's collection, or a census, may hold some for a moment.
    while len(freed) < 300:
        gc.collect()
    assert len(freed) == 300


def imports():
    import colorsys
    import fractions
    import json.tool

    assert colorsys.rgb_to_hsv(1, 0, 0) == (0, 1, 1)
    assert fractions.Fraction(2, 4).denominator == 2
    assert json.loads("[1]") == [1]
    for name in ("colorsys", "fractions", "json.tool"):
        del sys.modules[name]


def tuples():
    shared["tuple"] = made = tuple([n] for n in range(3000))
    assert sum(n for (n,) in made) == 2999 * 1500


handled = [0]


def signals():
    """A lost signal leaves this waiting for good."""
    before = handled[0]
    os.kill(os.getpid(), signal.SIGUSR1)
    while handled[0] == before:
        sum(range(100))
    # Every thread of the job blocks this one. Any other thread would take it, and end the job.
    os.kill(os.getpid(), signal.SIGUSR2)
    assert signal.sigwait({signal.SIGUSR2}) == signal.SIGUSR2


def blas():
    size, one, zero = ctypes.c_int64(160), ctypes.c_double(1), ctypes.c_double(0)
    product = Matrix()
    multiply(101, 111, 111, size, size, size, one, matrix, size, matrix, size, zero, product, size)
    assert bytes(product) == shared.setdefault("product", bytes(product))
    assert product[0] > 0


def fork():
    child = os.fork()
    if child == 0:
        code = 1
        try:
            # The probe imports these too, perhaps at this very moment.
            import dis
            import json
            import socket
            import typing

            assert json.dumps([socket.AF_UNIX.name, typing.Any.__class__ and dis.opname[0]])
            links = (os.path.realpath(f"/proc/self/fd/{n}") for n in os.listdir("/proc/self/fd"))
            assert not any("socket" in link or "statm" in link for link in links)
            code = 0
        finally:
            os._exit(code)
    assert os.waitpid(child, 0)[1] == 0


def timed(sleep):
    started = time.monotonic()
    sleep()
    assert time.monotonic() - started >= 0.05


def asleep():
    # C's calls are not retried as Python's are, so an interruption would show.
    timed(lambda: libc.usleep(50_000))
    timed(lambda: libc.poll(None, 0, 50))
    timed(lambda: select.select([], [], [], 0.05))


def repeat(work):
    count = 0
    # One round more after the end, so that a thread that is stuck or damaged shows.
    while not done.is_set():
        work()
        count += 1
    work()
    rounds.append(count + 1)


def count_signal(*_):
    handled[0] += 1


state, rounds = sys.argv[1], []
warnings.filterwarnings("ignore", "This process .* is multi-threaded")
if state == "signals":
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR2})
    signal.signal(signal.SIGUSR1, count_signal)
    signal.signal(signal.SIGALRM, lambda *_: sum(range(200)))
    signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
if state == "blas":
    multiply, Matrix = ctypes.CDLL(sys.argv[2]).scipy_cblas_dgemm64_, ctypes.c_double * 160**2
    matrix = Matrix(*(n % 7 + 0.1 for n in range(160**2)))
    blas()
work = globals()[state]
helpers = 0 if state in ("signals", "imports", "fork", "collector") else 2
threads = [threading.Thread(target=repeat, args=[work]) for _ in range(helpers)]
threads.append(threading.Thread(target=lambda: (sys.stdin.read(), done.set())))
for thread in threads:
    thread.start()
print("ready", flush=True)
repeat(work)
for thread in threads:
    thread.join()
signal.setitimer(signal.ITIMER_REAL, 0)
assert len(rounds) == helpers + 1
print("rounds", min(rounds))
