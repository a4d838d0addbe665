"""What `mlwatch watch` costs: with no job, for each job, and over a week's worth of jobs.

    python benchmarks/watching.py [idle] [jobs] [week]

It takes only the jobs that it starts itself.
"""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from harness import judge

from mlwatch.guard import board
from mlwatch.units import MIB

TRAINER = Path(__file__).parent.parent / "tests" / "jobs" / "seeming_trainer.py"
REAL_TRAINER = Path(__file__).with_name("paced_trainer.py")
SETTLE_S, MEASURE_S = 80.0, 40.0  # a job is examined more closely in its first minute
JOBS, DAYS, JOBS_A_DAY = 3, 7, 24


@contextlib.contextmanager
def trainers(folder: str, count: int, script: Path = TRAINER) -> Iterator[None]:
    """They make up to 50 steps a second, and end with their input."""
    with contextlib.ExitStack() as stack:
        command, pipes = [sys.executable, script, folder], subprocess.PIPE
        jobs = [subprocess.Popen(command, stdin=pipes, stdout=pipes) for _ in range(count)]
        for job in jobs:
            stack.enter_context(job)
        wait_for({job.pid for job in jobs})
        yield
    wait_for(set())


def wait_for(pids: set[int]) -> None:
    deadline = time.monotonic() + 120
    while board.read().keys() != pids:
        assert time.monotonic() < deadline, "the watcher does not follow the jobs"
        time.sleep(0.1)


def cpu_percent(watcher: psutil.Process) -> float:
    before = sum(watcher.cpu_times()[:2])
    time.sleep(MEASURE_S)
    return 100 * (sum(watcher.cpu_times()[:2]) - before) / MEASURE_S


def idle(watcher: psutil.Process, folder: str) -> bool:
    time.sleep(5)
    print(
        f"With no job, among {len(psutil.pids())} processes: {(used := cpu_percent(watcher)):.2f}%"
    )
    return judge("CPU with no job", used, 0.5)


def jobs(watcher: psutil.Process, folder: str) -> bool:
    with trainers(folder, JOBS, REAL_TRAINER):
        time.sleep(SETTLE_S)
        print(f"For each of {JOBS} jobs: {(used := cpu_percent(watcher) / JOBS):.2f}%")
    return judge("CPU for each job", used, 2.0)


def week(watcher: psutil.Process, folder: str) -> bool:
    days = []
    for _ in range(DAYS):
        with trainers(folder, JOBS_A_DAY):
            time.sleep(3)
        time.sleep(3)  # it clears up at its next turn
        days.append((watcher.memory_info().rss / MIB, watcher.num_fds(), watcher.num_threads()))
        print("After a day's jobs: {:.0f} MiB, {} descriptors, {} threads".format(*days[-1]))
    ratios = (last / second for last, second in zip(days[-1], days[1], strict=True))
    return judge("Day 7 over day 2", max(ratios), 1.1)


def main() -> int:
    parts = [globals()[name] for name in sys.argv[1:] or ("idle", "jobs", "week")]
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update({f"XDG_{name}_HOME": folder for name in ("DATA", "CONFIG", "STATE")})
        command = [sys.executable, "-m", "mlwatch", "watch", "--match", re.escape(folder)]
        with psutil.Popen(command, stderr=subprocess.DEVNULL) as watcher:
            try:
                return int(not all([part(watcher, folder) for part in parts]))  # noqa: C419
            finally:
                watcher.terminate()


if __name__ == "__main__":
    sys.exit(main())
