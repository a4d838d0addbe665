"""The monitor's cost on jobs of 4 to 64 ranks.

    python benchmarks/processes.py [--seconds S] [--ranks N...]

The ranks are plain Python, under a shell script, and make ten steps a second. The monitor is
`mlwatch record`, with a probe in every rank. Exits 1 if a cost grows faster than their number.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from harness import job, judge

from mlwatch.errors import InputError
from mlwatch.recording import names, open_recording
from mlwatch.units import KIB, MIB

SETTLE_S = 30.0  # a young job is examined more often
PATIENCE_S = 120.0
MOST_CPU_FOR_64 = 25.0  # per cent of one core
RANK = """
import mlwatch, os, time
starter = os.getppid()
while os.getppid() == starter:
    mlwatch.step()
    time.sleep(0.1)
"""
LAUNCHER = """
import os, sys
python, source, count = sys.executable, sys.argv[1], int(sys.argv[2])
ranks = "".join(f'RANK={n} WORLD_SIZE={count} MASTER_PORT=1 "$0" -c "$1" & ' for n in range(count))
os.execvp("sh", ["sh", "-c", ranks + "echo ready; wait", python, source])
"""


def await_steps(path: Path, count: int) -> None:
    """In every rank, so that getting the probes in is no part of the figures."""
    deadline, stepping = time.monotonic() + PATIENCE_S, 0
    while stepping < count:
        assert time.monotonic() < deadline, f"steps were seen in {stepping} of {count} ranks"
        time.sleep(1)
        with contextlib.suppress(InputError):
            stepping = sum(
                len(part.series(names.STEP)) > 0 for part in open_recording(path).ranks()
            )


def measure(seconds: float, settle_s: float, count: int, path: Path) -> dict[str, float]:
    with job(LAUNCHER, RANK, count) as launcher:
        ranks = psutil.Process(launcher.pid).children()
        while any(rank.environ().get("RANK") is None for rank in ranks):
            time.sleep(0.1)
        record = ["record", "--pid", str(launcher.pid), "-o", str(path)]
        with psutil.Popen(
            [sys.executable, "-m", "mlwatch", *record], stderr=subprocess.DEVNULL
        ) as monitor:
            try:
                await_steps(path, count)
                time.sleep(settle_s)
                used, size = sum(monitor.cpu_times()[:2]), path.stat().st_size
                time.sleep(seconds)
                figures = {
                    "CPU, % of one core": 100 * (sum(monitor.cpu_times()[:2]) - used) / seconds,
                    "RSS, MiB": monitor.memory_info().rss / MIB,
                    "File, KiB/s": (path.stat().st_size - size) / KIB / seconds,
                }
            finally:
                monitor.terminate()
    return figures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=360.0)
    parser.add_argument("--settle", type=float, default=SETTLE_S)
    parser.add_argument("--ranks", type=int, nargs="+", default=[4, 16, 64])
    args = parser.parse_args()
    counts = sorted(args.ranks)
    # All at once, since they mostly sleep, and each must last for several of its file's summaries.
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(counts)) as pool:
        paths = [Path(folder, f"{count}.mlwatch") for count in counts]
        results = pool.map(functools.partial(measure, args.seconds, args.settle), counts, paths)
        rows = dict(zip(counts, results, strict=True))
    (fewest, base), *others = rows.items()
    print(f"{'Ranks':<20}" + "".join(f"{count:10}" for count in rows))
    for name in base:
        print(f"{name:<20}" + "".join(f"{row[name]:10.1f}" for row in rows.values()))
    verdicts = [
        judge(f"{name}, {count} ranks over {fewest}", row[name] / base[name], count / fewest)
        for count, row in others
        for name in base
    ]
    if 64 in rows:
        verdicts.append(judge("CPU for 64 ranks", rows[64]["CPU, % of one core"], MOST_CPU_FOR_64))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
