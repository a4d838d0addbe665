"""Each step takes the seconds given, and ends in a peak. With `yields`, trim makes that small."""

import sys
import time

import mlwatch

seconds = float(sys.argv[1])
# Enough for glibc's heap to be worth trimming.
heap = [bytes(1000) for _ in range(4000)]
mlwatch.listen()
probe = sys.modules["_mlwatch_probe.probe"].current()
print("ready", flush=True)
while True:
    is_remedied = "yields" in sys.argv and probe.remedies.in_force()
    time.sleep(0.7 * seconds)
    peak = b"x" * (2**20 if is_remedied else 2**27)
    time.sleep(0.2 * seconds)
    del peak
    time.sleep(0.1 * seconds)
    mlwatch.step()
