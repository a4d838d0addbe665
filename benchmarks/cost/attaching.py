"""How long the job stands still while mlwatch gets in, and how soon the probe answers."""

from __future__ import annotations

import statistics
import subprocess
import time
from collections.abc import Iterator

from harness import judge
from running import BIN, ROWS, running

from mlwatch.recording import names

ROUNDS = 7
WINDOW_S = 2.5  # long enough for the hooks and the first census
STACKS_ROUNDS = 21
# Each target, and the figure above which its known miss is a regression.
PAUSE_MS, OF_MEMRAY, TIMES_PY_SPY = (10, 20), (0.33, 0.8), (4, 14)


def _show(what: str, seconds: list[float]) -> float:
    median = statistics.median(seconds)
    print(f"{what}: median {1000 * median:.1f} ms, longest {1000 * max(seconds):.1f} ms")
    return median


def attaching() -> Iterator[bool]:
    idle, pauses, firsts, steps, memrays = [], [], [], [], []
    for _ in range(ROUNDS):
        with running("torch", ROWS["torch"][1], ("alone",) * 3) as (spinning, ours, theirs):
            idle.append(spinning.ask("longest_gap", WINDOW_S))
            spinning.request("longest_gap", WINDOW_S)
            monitor = spinning.attach("mlwatch")
            pauses.append(spinning.answer())
            monitor.kill()
            assert spinning.recorded().series(names.HEAP_LIVE).first, "it did not get in in time"

            ours.request("train", WINDOW_S)
            started, monitor = time.time(), ours.attach("mlwatch")
            ours.answer()
            monitor.kill()
            recording = ours.recorded()
            for times, name in ((firsts, names.HEAP_LIVE), (steps, names.STEP)):
                times.append(
                    recording.header.started_at + recording.series(name).first[0] - started
                )

            theirs.request("train", WINDOW_S)
            started = time.time()
            assert theirs.spawn(BIN / "memray", "attach", "-o", "run.bin", theirs.pid).wait() == 0
            memrays.append(time.time() - started)
    _show("longest gap of a spinning job, alone", idle)
    _show("the same while mlwatch attaches", pauses)
    first, memray = _show("command to first sample", firsts), _show("memray attach", memrays)
    _show("command to the end of the first timed step", steps)
    yield judge("longest pause, ms", 1000 * max(pauses), *PAUSE_MS)
    yield judge("time to the first sample, over memray's", first / memray, *OF_MEMRAY)


def stacks() -> Iterator[bool]:
    """The two commands take turns on one training job, which already has the probe."""
    with running("torch", ROWS["torch"][1]) as (job,):
        job.request("train", 600)
        commands = {
            "mlwatch stacks": [BIN / "mlwatch", "stacks", str(job.pid)],
            "py-spy dump": [BIN / "py-spy", "dump", "--pid", str(job.pid)],
        }
        times: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(1 + STACKS_ROUNDS):
            for name, command in commands.items():
                started = time.perf_counter()
                assert b"training.py" in subprocess.check_output(command)
                times[name].append(time.perf_counter() - started)
    ours, theirs = (_show(name, seconds[1:]) for name, seconds in times.items())
    yield judge("time for stacks, over py-spy's", ours / theirs, *TIMES_PY_SPY)
