"""The same job in several processes, one for each tool, which take turns at short spells."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Iterator

import numpy as np
from harness import judge
from running import ROWS, Running, running

from mlwatch.diagnosis.thresholds import LEAST_CENSUSES
from mlwatch.recording.records import Census, Trace

SPELL_S, BEFORE_S, WATCHED_S = 0.04, 25.0, 60.0
MOST_SLOWDOWN, MOST_WHILE_TRACING = 0.01, 0.05
NOISE = 0.13  # by which two jobs with no tool have differed
# These start the job, so there is no time before them. They also run inside it.
STARTERS = ("memray", "traceml")
NOTICED_S, TRACED_S = 5.0, 40.0
Spells = np.ndarray  # a row for each round, and a column for each job


def _spells(jobs: list[Running], count: int, seconds: float) -> Spells:
    rounds, order, deadline = [], list(range(len(jobs))), time.monotonic() + seconds
    shuffle = random.Random(0).shuffle
    while time.monotonic() < deadline:
        shuffle(order)
        times = {number: jobs[number].ask("steps", count) for number in order}
        rounds.append([times[number] for number in range(len(jobs))])
    return np.array(rounds)


def _ratios(spells: Spells, level: Callable[[Spells], np.ndarray]) -> np.ndarray:
    """To the first job: as measured, and then for each of many resamplings of the rounds."""
    draws = np.random.default_rng(0).integers(len(spells), size=(2000, len(spells)))
    levels = np.array([level(spells), *(level(spells[draw]) for draw in draws)])
    return levels / levels[:, :1]


def _lower_quartile(spells: Spells) -> np.ndarray:
    return np.quantile(spells, 0.25, axis=0)


def _mean(spells: Spells) -> np.ndarray:
    return spells.mean(axis=0)


def _show(tool: str, ratios: np.ndarray) -> tuple[float, float]:
    low, high = np.quantile(ratios[1:], (0.025, 0.975))
    print(f"  {tool:8} {ratios[0]:.3f} ({low:.3f} to {high:.3f})")
    return ratios[0], low


def _steps_in_a_spell(job: Running) -> int:
    return max(1, round(SPELL_S * job.ask("train", 1)))


def _compare(style: str, rows: int) -> Iterator[bool]:
    # TraceML supports only PyTorch. The control is a second job alone, and shows the noise.
    tools = ("alone", "control", "mlwatch", "py-spy", *STARTERS[: 1 + (style == "torch")])
    with running(style, rows, tools) as jobs:
        count = _steps_in_a_spell(jobs[0])
        before = _spells(jobs[:4], count, BEFORE_S)
        jobs[2].watch()
        spy = jobs[3].attach("py-spy")
        watched = _spells(jobs, count, WATCHED_S)
        assert spy.poll() is None and jobs[2].recorded().duration_s > WATCHED_S - 2
    ratios = _ratios(watched, _lower_quartile)
    # Two processes of one program differ for good, by where their memory happens to lie.
    ratios[:, :4] /= _ratios(before, _lower_quartile)
    print(f"{style}, steps of {1000 * np.median(watched[:, 0]):.1f} ms, {len(watched)} rounds")
    found = {tool: _show(tool, ratios[:, n]) for n, tool in enumerate(tools) if n}
    ours, least = found["mlwatch"]
    yield judge("slowdown, or none shown", 0 if least <= 1 else ours - 1, MOST_SLOWDOWN, NOISE)
    best = min(found[tool][0] for tool in tools[4:])
    yield judge("step time, over that of the best peer inside", ours / best, 1, 1 + NOISE)


def end_to_end() -> Iterator[bool]:
    for style, sizes in ROWS.items():
        for rows in sizes:
            yield from _compare(style, rows)


def tracing() -> Iterator[bool]:
    """Means, since a close look comes in bursts that a low quantile would leave out."""
    for style, kind in (("torch", "native"), ("torch", "python"), ("tensorflow", "native")):
        with running(style, ROWS[style][1], ("alone", "mlwatch")) as jobs:
            count = _steps_in_a_spell(jobs[0])
            for job in jobs:
                job.ask("leak", kind)
            before = _spells(jobs, count, BEFORE_S)
            jobs[1].watch()
            _spells(jobs, count, NOTICED_S)
            traced = _spells(jobs, count, TRACED_S)
            looks = [len(jobs[1].recorded().records(each, NOTICED_S)) for each in (Census, Trace)]
        assert looks[0] >= LEAST_CENSUSES, f"it had only {looks[0]} censuses"
        assert looks[1] or kind == "python", "it was not traced"
        print(f"{style}, a {kind} leak: {looks[0]} censuses and {looks[1]} traces")
        ratio, _ = _show("mlwatch", (_ratios(traced, _mean) / _ratios(before, _mean))[:, 1])
        yield judge("slowdown while tracing", ratio - 1, MOST_WHILE_TRACING)
