"""The longest pause that a census causes on a heap of 5 million objects.

    python benchmarks/census.py

The job spins, and notes the longest gap between two readings of its own clock.
"""

from __future__ import annotations

import sys
import time

from harness import ask, job, judge

from mlwatch.attach import connect, find_process

LIMIT_S = 0.05
CENSUSES = 5
HEAPS = {
    "one list": "heap = [[n] for n in range(5_000_000)]",
    "one dict": "heap = {n: [] for n in range(5_000_000)}",
    "a tree": "heap = (grow := lambda d: [grow(d - 1) for _ in range(9)] if d else [d])(7)",
    "a chain of objects": "heap = None\nfor _ in range(5_000_000): heap = Link(heap)",
}
SPINNER = """
import gc, sys, threading, time
class Link:
    def __init__(self, earlier):
        self.earlier = earlier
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
            for _ in range(CENSUSES):
                link.ask("census", 120)
            longest, _ = ask(process)
        print(
            f"{name}: {longest * 1000:.1f} ms, {longest / whole_heap:.2f} of gc.get_objects() "
            f"({whole_heap * 1000:.0f} ms); unwatched, {alone * 1000:.1f} ms"
        )
        held.append(judge(name, longest, LIMIT_S))
    return int(not all(held))


if __name__ == "__main__":
    sys.exit(main())
