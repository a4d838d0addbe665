"""Stands for a rank, with no framework. It marks its steps once a probe is inside."""

import os
import sys
import time

RANK = os.environ.get("RANK", "-")
kept = []
# Enough for glibc's heap to be worth trimming.
heap = [bytes(1000) for _ in range(4000)]
sys.stdout.write(f"ready {RANK} {os.getpid()}\n")
sys.stdout.flush()
while True:
    if f"leak={RANK}" in sys.argv:
        kept.append(bytearray(2**16))  # leak
    if "_mlwatch_probe.probe" in sys.modules:
        import mlwatch

        mlwatch.step()
    time.sleep(0.02)
