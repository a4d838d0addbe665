"""How long an attach takes, and how long it stops the job.

python benchmarks/attach.py
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time

from harness import job, judge

from mlwatch.attach import find_process
from mlwatch.attach.planting import plant

ROUNDS = 9
FIRST_POINT_S = 1.0
TRAINING = """
import torch
torch.set_num_threads(1)
model = torch.nn.Linear(256, 256)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
print(flush=True)
while True:
    model(torch.randn(256, 256)).mean().backward()
    optimizer.step()
"""
# A new interpreter, so that its start and all its imports count.
MONITOR = """
import pathlib, sys, time
from mlwatch.cli import build_parser
build_parser()
from mlwatch.session import Session
session = Session.attach(int(sys.argv[1]), pathlib.Path(sys.argv[2]), True)
for name in ("rss", "step_s"):
    while not len(session.recording.series(name)):
        time.sleep(0.001)
    print(time.monotonic())
session.close()
"""


def main() -> int:
    firsts, pauses = [], []
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(ROUNDS):
            with job(TRAINING) as process:
                started = time.monotonic()
                command = [sys.executable, "-c", MONITOR, str(process.pid), f"{folder}/a.mlwatch"]
                firsts.append(
                    [float(t) - started for t in subprocess.check_output(command).split()]
                )
                pauses.append(plant(find_process(process.pid)) or 0.0)
    rss, step = zip(*firsts, strict=True)
    for what, values in (("first RSS point", rss), ("first step", step), ("ptrace pause", pauses)):
        median, most = statistics.median(values) * 1000, max(values) * 1000
        print(f"{what}: median {median:.1f} ms, most {most:.1f} ms")
    return int(not judge("slowest first RSS point", max(rss), FIRST_POINT_S))


if __name__ == "__main__":
    sys.exit(main())
