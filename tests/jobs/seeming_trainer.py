"""Looks like a PyTorch job from outside, and starts at once. `seeming_trainer.py FOLDER [WORD…]`.

It steps until its input ends, leaks from the line `leak` on, and crashes at any other.
"""

import mmap
import os
import select
import sys

library = os.path.join(sys.argv[1], "libtorch_python.so")
with open(library, "ab+") as file:
    file.write(b"x")
    file.flush()
    mapped = mmap.mmap(file.fileno(), 1)
kept = []
print("ready", flush=True)
line = "leak" if "leak" in sys.argv else None
while True:
    is_told = select.select([sys.stdin], [], [], 0.02)[0]
    if is_told and (line := sys.stdin.readline().strip()) != "leak":
        break
    if line:
        kept.append(b"x" * int(2e5))  # leak
    probe = getattr(sys.modules.get("_mlwatch_probe.probe"), "current", lambda: None)()
    if probe:
        probe.mark_step()
if line:
    raise RuntimeError("as told")
