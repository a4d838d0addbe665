"""The longest pause that a census causes on a heap of 10 million objects.

    python benchmarks/census.py

The job has imported 100,000 modules. It spins, and notes the longest gap between two
readings of its own clock.
"""

from __future__ import annotations

import sys
import time

from harness import ask, job, judge

from mlwatch.attach import connect, find_process

LIMIT_S = 0.025
CENSUSES = 5
HEAPS = {
    "one list": "heap = [[n] for n in range(10_000_000)]",
    "one dict": "heap = {n: [] for n in range(10_000_000)}",
    "a tree": "heap = (grow := lambda d: [grow(d - 1) for _ in range(10)] if d else [d])(7)",
    "a chain of objects": "heap = None\nfor _ in range(10_000_000): heap = Link(heap)",
    "100,000 PyTorch modules too": (
        "from torch import nn\n"
        "model = nn.Sequential(*(nn.Sequential(*(nn.Linear(1, 1) for _ in range(20))) "
        "for _ in range(5000)))\n"
        "heap = [[n] for n in range(10_000_000)]"
    ),
}
SPINNER = """
import gc, sys, threading, time
class Link:
    def __init__(self, earlier):
        self.earlier = earlier
for n in range(100_000):
    sys.modules[f"library.part{n}"] = module = type(sys)(f"library.part{n}")
    module.__file__ = f"/site-packages/library/part{n}.py"
exec(sys.argv[1])
gc.collect()
started = time.perf_counter()
gc.get_objects()
whole_heap = time.perf_counter() - started
asked = []
threading.Thread(target=lambda: [asked.append(line) for line in sys.stdin], daemon=True).start()
print(flush=True)
while True:
    longest, last = 0.0, time.perf_counter()
    while not asked:
        now = time.perf_counter()
        longest, last = max(longest, now - last), now
    print(longest, whole_heap, flush=True)
    asked.clear()
"""


def main() -> int:
    held = []
    for name, source in HEAPS.items():
        with job(SPINNER, source) as process:
            time.sleep(2)
            alone, whole_heap = ask(process)
            link = connect(find_process(process.pid))
            ask(process)  # attaching has a benchmark of its own
            for number in range(CENSUSES):
                link.ask("memory", 120, libraries=number == CENSUSES - 1)
            longest, _ = ask(process)
        print(
            f"{name}: {longest * 1000:.1f} ms, {longest / whole_heap:.2f} of gc.get_objects() "
            f"({whole_heap * 1000:.0f} ms); unwatched, {alone * 1000:.1f} ms"
        )
        held.append(judge(name, longest, LIMIT_S))
    return int(not all(held))


if __name__ == "__main__":
    sys.exit(main())
