"""Steps until there is a file named by its first argument. Then it may `crash`; it may `leak`."""

import os
import sys
import time
import types

# --apply waits for a framework, and a real one would take seconds to load.
sys.modules["tf_keras"] = types.ModuleType("tf_keras")
kept = []
# Enough for glibc's heap to be worth trimming.
heap = [bytes(1000) for _ in range(4000)]
while not os.path.exists(sys.argv[1]):
    if "leak" in sys.argv:
        kept.append(bytearray(b"x" * 2**17))  # leak
    if "_mlwatch_probe.probe" in sys.modules:
        import mlwatch

        mlwatch.step()
    time.sleep(0.02)
if "crash" in sys.argv:
    raise RuntimeError("as told")
