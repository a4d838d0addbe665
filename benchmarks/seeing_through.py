"""A leaking job under a memory limit: by itself, under --auto, and with no limit."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import judge

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from mlwatch.session.local import LocalSession
from mlwatch.session.options import WatchOptions
from mlwatch.units import MIB
from tests.cgroups import joining, memory_cgroup

LIMIT, STEPS, KEPT_A_STEP = 640 * MIB, 5400, MIB // 2
# It never sleeps, so that all of the remedy's work shows in its steps.
JOB = """
import hashlib, sys, time, torch
torch.set_num_threads(1)
torch.manual_seed(0)
layers = torch.nn.Linear(1024, 1024), torch.nn.GELU(), torch.nn.Linear(1024, 1024)
model, bank, digest = torch.nn.Sequential(*layers), [], hashlib.sha1()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
began = time.monotonic()
for step in range(int(sys.argv[1])):
    features = model(torch.randn(128, 1024))
    optimizer.zero_grad()
    (features - 1).square().mean().backward()
    optimizer.step()
    bank.append(features.detach())
    if step % 25 == 24:
        digest.update(bank[step // 3].mul_(1.5).numpy())
seconds = time.monotonic() - began
for features in bank:
    digest.update(features.numpy())
print(seconds, digest.hexdigest())
"""


def run(folder: Path, *, is_limited: bool, auto: bool) -> tuple[int, list[str]]:
    (script := folder / "leaking.py").write_text(JOB)
    with memory_cgroup(LIMIT if is_limited else 64 * LIMIT) as group:
        command = [sys.executable, os.fspath(script), str(STEPS)]
        process = subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, cwd=folder, preexec_fn=joining(group)
        )
        with process:
            session = (
                LocalSession.attach(process.pid, options=WatchOptions(auto=auto)) if auto else None
            )
            words = process.communicate()[0].split()
        if session:
            session.close()
    return process.returncode, words


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        alone, _ = run(folder, is_limited=True, auto=False)
        _, free = run(folder, is_limited=False, auto=False)
        code, helped = run(folder, is_limited=True, auto=True)
    print(f"By itself it ends with {alone}, and under --auto with {code}.")
    if alone != -signal.SIGKILL or code or helped[1] != free[1]:
        print("FAIL it must die by itself, and finish under --auto with the same results")
        return 1
    ratio = float(helped[0]) / float(free[0])
    print(
        f"It kept {STEPS * KEPT_A_STEP / LIMIT:.1f} times its limit, with the same results. Steps "
        f"of {1000 * float(free[0]) / STEPS:.1f} ms took {ratio:.2f} times as long."
    )
    return 0 if judge("step time", ratio, 1.25) else 1


if __name__ == "__main__":
    sys.exit(main())
