"""What watching costs a job on a GPU: its step time when watched, over its step time alone.

    python benchmarks/gpu_cost.py [--device cpu] [--seconds 30]

Two copies of a job take turns at short spells, first with neither watched and then with one, so
that what differs between the processes and what drifts both cancel out. By default it covers the
first half minute of watching, which is the dearest.
"""

from __future__ import annotations

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import job

import mlwatch

# With small steps Python sets the pace, and with large ones the device does.
ROWS = {"cuda": (16, 16_384), "cpu": (1, 64)}
SPELL_S = 0.1
JOB = """
import sys, time, torch
from torch import nn
device = sys.argv[1]
torch.set_num_threads(1)
width = 1024 if device == "cuda" else 128
model = nn.Sequential(*(m for _ in range(8) for m in (nn.Linear(width, width), nn.GELU())))
optimizer = torch.optim.AdamW(model.to(device).parameters(), 1e-5)
print("ready", flush=True)
print(torch.cuda.get_device_name() if device == "cuda" else "the CPU", flush=True)
for line in sys.stdin:
    rows, count = map(int, line.split())
    batch, started = torch.randn(rows, width, device=device), time.perf_counter()
    for _ in range(count):
        optimizer.zero_grad()
        loss = (model(batch) - batch).square().mean()
        loss.backward()
        optimizer.step()
    loss.item()
    print((time.perf_counter() - started) / count, flush=True)
"""
Job = subprocess.Popen[str]


def step_s(process: Job, rows: int, count: int) -> float:
    assert process.stdin and process.stdout
    print(rows, count, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def spells(jobs: list[Job], counts: dict[int, int], seconds: float) -> np.ndarray:
    """Step times by round, by size and by job."""
    rounds, deadline, draw = [], time.monotonic() + seconds, random.Random(0)
    while time.monotonic() < deadline:
        times = np.zeros((len(counts), len(jobs)))
        for size, (rows, count) in enumerate(counts.items()):
            for number in draw.sample(range(len(jobs)), len(jobs)):
                times[size, number] = step_s(jobs[number], rows, count)
        rounds.append(times)
    return np.array(rounds)


def ratios(rounds: np.ndarray, seed: int) -> np.ndarray:
    """Of the second job's mean to the first's: as measured, and then for many resamplings."""
    draws = np.random.default_rng(seed).integers(len(rounds), size=(2000, len(rounds)))
    means = np.array([rounds.mean(axis=0), *rounds[draws].mean(axis=1)])
    return means[..., 1] / means[..., 0]


def watched_spells(jobs: list[Job], counts: dict[int, int], seconds: float) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.mlwatch")
        record = ["record", "--require-probe", "--pid", str(jobs[1].pid), "-o", str(path)]
        command = [sys.executable, "-m", "mlwatch", *record]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as monitor:
            try:
                while not path.exists() and monitor.poll() is None:
                    spells(jobs, counts, SPELL_S)
                rounds = spells(jobs, counts, seconds)
            finally:
                monitor.terminate()
        seen = mlwatch.load(path).report.steps.count
    assert seen > len(rounds) * sum(counts.values()) / 2, f"mlwatch saw only {seen} steps"
    return rounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", choices=ROWS, default="cuda")
    parser.add_argument("--seconds", type=float, default=30)
    args = parser.parse_args()
    with job(JOB, args.device) as alone, job(JOB, args.device) as other:
        jobs, counts = [alone, other], {}
        (name,) = {each.stdout.readline().strip() for each in jobs}
        for rows in ROWS[args.device]:
            warmed = [step_s(each, rows, 5) for _ in range(2) for each in jobs]
            counts[rows] = max(round(SPELL_S / min(warmed)), 1)
        before = spells(jobs, counts, args.seconds / 2)
        watched = watched_spells(jobs, counts, args.seconds)
    print(f"Step time when watched, over that alone, with its 95% interval, on {name}:")
    for size, found in enumerate((ratios(watched, 0) / ratios(before, 1)).T):
        low, high = np.quantile(found[1:], (0.025, 0.975))
        usual_ms = 1000 * np.median(watched[:, size, 0])
        print(f"  steps of {usual_ms:.1f} ms: {found[0]:.3f} ({low:.3f} to {high:.3f})")


if __name__ == "__main__":
    main()
