"""Recordings with known contents."""

import numpy as np

from mlwatch.diagnosis import Finding
from mlwatch.recording import Recording, names, save_copy
from mlwatch.recording.records import (
    Census,
    Clock,
    Gpu,
    Header,
    Holder,
    Launcher,
    NoGpu,
    ProbeStatus,
    Profile,
    ProfileRow,
    Rank,
    Runtime,
    Source,
)
from mlwatch.units import GIB, KIB, MIB

STEP_S = 0.01
BASE_RSS = 300 * MIB
LEAK_PER_STEP = 20 * KIB
SOURCE = [
    "for batch in loader:",
    "    loss = model(batch).mean()",
    "    loss.backward()",
    "    history.append(loss)  # <b>kept</b>",
    "    optimizer.step()",
]


def empty_recording(script="train.py"):
    header = Header(
        t=0, started_at=1.7e9, mlwatch_version="0.1.0", pid=4242, cmdline=["python", script]
    )
    return Recording(header)


def leaking_run(
    seconds=60, *, step_s=STEP_S, leak=LEAK_PER_STEP, spike_at=None, gap=None, **extras
):
    """Even steps, and RSS that grows by `leak` with each. Nothing is measured within `gap`."""
    recording = empty_recording(extras.get("script", "train.py"))

    def times(interval):
        found = np.arange(1, round(seconds / interval) + 1) * interval
        return found[(found <= gap[0]) | (found >= gap[1])] if gap else found

    ends, samples = times(step_s), times(0.1)
    durations = np.full(len(ends), step_s)
    if spike_at is not None:
        durations[spike_at] = 50 * step_s
    rss = BASE_RSS + samples / step_s * leak
    recording.add_points(names.STEP, ends, durations)
    recording.add_points(names.RSS, samples, rss)
    recording.add_points(names.RSS_ANON, samples, rss - 100 * MIB)
    recording.add_points(names.HEAP_FREE, samples, np.full(len(samples), 30 * MIB))
    recording.add(Runtime(t=0, python="3.11.7", frameworks={"torch": "2.13.0"}))
    recording.add(ProbeStatus(t=0, state="attached"))
    recording.add(Clock(t=0, name="optimizer step"))
    recording.add(Source(t=0, file="/jobs/train.py", first_line=28, lines=SOURCE))
    if extras.get("gpu"):
        recording.add(Gpu(t=0, key="g0", name="Test GPU", label="cuda:0", total=16 * GIB))
        for figure, size in (("process", 5 * GIB), ("reserved", 4 * GIB), ("allocated", 3 * GIB)):
            recording.add_points(names.gpu("g0", figure), samples, np.full(len(samples), size))
    else:
        recording.add(NoGpu(t=0, reason="No NVIDIA driver was found."))
    for t in times(10.0).tolist():
        recording.add(census_at(t, round(t / step_s), leak))
        shares = {"input": 10, "forward": 30, "backward": 60}
        rows = [ProfileRow(phase=phase, samples=count) for phase, count in shares.items()]
        recording.add(Profile(t=t, span_s=10, rows=rows))
    return recording


def census_at(t, steps, leak):
    kept = steps * leak
    holders = [
        Holder(path="model", scope="__main__", type="Net", bytes=90 * MIB, tensors=12),
        Holder(path="trainer", scope="__main__", type="Trainer", bytes=kept + KIB, tensors=steps),
        Holder(
            path="trainer.history",
            scope="__main__",
            type="list",
            parent=1,
            bytes=kept,
            items=steps,
            shape=[64, 80],
            dtype="float32",
            device="cpu",
        ),
    ]
    roles = {"cpu": {"parameters": 90 * MIB, "others": kept}, "cuda:0": {"parameters": GIB}}
    return Census(t=t, holders=holders, tensor_bytes=roles)


def finding(**changes):
    fields = {
        "kind": "unreleased-tape",
        "severity": "critical",
        "pid": 4242,
        "since_s": 20.0,
        "until_s": 40.0,
        "file": "/jobs/train.py",
        "line": 31,
        "source": SOURCE[3],
        "holder": "trainer.history",
        "summary": "Losses are kept with their <i>graphs</i>.",
        "evidence": ["6,000 tensors have a grad_fn."],
        "fix": "Keep loss.item() instead.",
        "remedy": "release-tapes",
    }
    return Finding(**fields | changes)


def saved(recording, path):
    save_copy(recording, path)
    return path


def job_of_ranks(leaks, profiles=None, seconds=60, gpu=False):
    """Under a launcher. Rank N is process 100 + N, and leaks `leaks[N]` KiB with each step.

    `profiles(rank, t)` gives the rows of its stack samples over the second up to `t`.
    """
    recording = empty_recording("torchrun")
    recording.add(Launcher(t=0))
    ends, samples = (np.arange(step, seconds, step) for step in (STEP_S, 0.1))
    for rank, leak in enumerate(leaks):
        pid, rss = 100 + rank, BASE_RSS + samples / STEP_S * leak * KIB
        recording.add(Rank(t=0, member=pid, rank=rank, cmdline=["python", "train.py"]))
        recording.add(ProbeStatus(t=0, member=pid, state="attached"))
        recording.add_points(names.of_member(pid, names.STEP), ends, np.full(len(ends), STEP_S))
        recording.add_points(names.of_member(pid, names.RSS), samples, rss)
        recording.add_points(names.of_member(pid, names.HOST_AVAILABLE), 0, 1024 * GIB)
        if gpu:
            recording.add(Gpu(t=0, member=pid, key=f"g{rank}", label=f"cuda:{rank}"))
        for t in range(1, seconds) if profiles else ():
            recording.add(Profile(t=t, member=pid, span_s=1, rows=profiles(rank, t)))
    return recording
