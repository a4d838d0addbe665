"""`chunk` at full size: Hessians of 5,000 inputs of 200 dimensions, an 800 MB result.

    python benchmarks/hessians.py

It needs about 6 GiB of free memory, for the run without the remedy.
"""

from __future__ import annotations

import contextlib
import math
import sys

from harness import ask, job, judge

from mlwatch.remedies import Options
from mlwatch.session.local import LocalSession
from mlwatch.session.options import WatchOptions
from mlwatch.units import MIB

RESULT = 5000 * 200 * 200 * 4
HESSIANS = """
import sys, time
import keras, numpy as np, tensorflow as tf

def status(field):
    return next(int(x.split()[1]) * 1024 for x in open("/proc/self/status") if x.startswith(field))

def hessians(points):
    with tf.GradientTape() as outer:
        outer.watch(points)
        with tf.GradientTape() as inner:
            inner.watch(points)
            height = model(points)
        slope = inner.gradient(height, points)
    return outer.batch_jacobian(slope, points).numpy()

keras.utils.set_random_seed(0)
layers = [keras.layers.Dense(128, "tanh") for _ in range(2)]
model = keras.Sequential([keras.Input((200,)), *layers, keras.layers.Dense(1)])
points = tf.random.normal([5000, 200])
model(points[:1])
print(flush=True)
sys.stdin.readline()
baseline, started = status("VmRSS"), time.monotonic()
result = hessians(points)
figures = baseline, status("VmHWM"), status("VmRSS"), time.monotonic() - started
print(*figures, np.abs(result[::97, ::3]).sum(dtype="float64"), flush=True)
"""


def run(chunked: bool) -> list[float]:
    with job(HESSIANS) as process:
        if chunked:
            with contextlib.closing(
                LocalSession.attach(process.pid, options=WatchOptions(investigate=False))
            ) as session:
                session.wait_for_probe()
                assert session.apply("chunk", Options()).state == "applied"
        baseline, peak, after, seconds, _ = figures = ask(process)
    print(
        f"{'with' if chunked else 'without'} chunk: baseline {baseline / MIB:.0f} MiB, peak above "
        f"it {(peak - baseline) / RESULT:.2f} times the result, RSS afterwards "
        f"{after / (baseline + RESULT):.2f} times baseline plus result, {seconds:.1f} s"
    )
    return figures


def main() -> int:
    expected = run(chunked=False)[-1]
    baseline, peak, after, _, check = run(chunked=True)
    assert math.isclose(check, expected, rel_tol=1e-5), "the results differ"
    held = [
        judge("peak", (peak - baseline) / RESULT, 2.2),
        judge("RSS afterwards", after / (baseline + RESULT), 1.1),
    ]
    return int(not all(held))


if __name__ == "__main__":
    sys.exit(main())
