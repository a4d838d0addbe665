"""Steps that Python runs ahead of: nine only queue kernels, and the tenth waits for them all."""

import numpy as np
import pytest

from mlwatch.diagnosis import diagnose
from mlwatch.diagnosis.pace import typical_step
from mlwatch.recording import names
from mlwatch.recording.records import Gpu, ProbeStatus, Profile, ProfileRow, Site
from mlwatch.repair import effect
from mlwatch.report import build_report
from mlwatch.units import GIB
from mlwatch.views.axis import Viewport
from mlwatch.views.compare import compare
from mlwatch.views.facts import run_facts
from mlwatch.views.timeline import timeline_frame
from tests.cli.test_prometheus import samples
from tests.views.generated import empty_recording

QUEUEING_S, KERNELS_S, STEPS = 0.002, 0.05, 6000
GPU = Gpu(t=0, key="a", label="cuda:0", total=16 * GIB, throttled_by=["heat"])


def queued(kernels_s):
    """As Python sees steps whose kernels take that long."""
    tens = np.broadcast_to(kernels_s, STEPS).reshape(-1, 10)
    seen = np.full(tens.shape, QUEUEING_S)
    seen[:, -1] = tens.sum(axis=1) - 9 * QUEUEING_S
    return seen.ravel()


def run(durations, gpu=GPU, **figures):
    """Each figure is a function of the share of the run that has passed."""
    recording, ends = empty_recording(), np.cumsum(durations)
    t = np.arange(0.5, ends[-1], 0.5)
    recording.add(ProbeStatus(t=0, state="attached"))
    recording.add_points(names.STEP, ends, durations)
    recording.add_points(names.RSS, t, np.full(len(t), GIB))
    if gpu:
        recording.add(gpu)
    for figure, value in figures.items():
        values = np.broadcast_to(value(t / t[-1]), t.shape).astype(float)
        recording.add_points(names.gpu("a", figure), t, values)
    return recording


def test_every_headline_gives_the_gpus_pace_and_the_median_is_still_told():
    recording, pace = run(queued(KERNELS_S)), pytest.approx(KERNELS_S, rel=0.1)
    report = build_report(recording)
    assert (report.steps.typical_s, report.steps.median_s) == (pace, pytest.approx(QUEUEING_S))
    assert (
        "on average; as timed in Python, which runs ahead of the GPU, median 2"
        in dict(run_facts(report))["Steps"]
    )
    assert effect.measure(recording, 100, 110).step_s == pace
    assert samples(recording)["step_seconds", "4242"] == pace
    steps_track = timeline_frame(recording, [], Viewport()).tracks[-1]
    assert float(steps_track.note.removesuffix(" ms on average")) / 1000 == pace
    shown = {each.name: each for each in compare(recording, run(queued(2 * KERNELS_S))).known()}
    assert shown["step_s"].ratio == pytest.approx(2, rel=0.15)
    assert shown["step_median_s"].ratio == pytest.approx(1)


def test_a_pause_for_a_checkpoint_is_no_part_of_the_pace():
    durations = queued(KERNELS_S)
    durations[STEPS // 2] = 120
    assert typical_step(run(durations)) == pytest.approx(KERNELS_S, rel=0.1)


def test_the_median_stands_with_no_gpu_with_even_steps_and_with_few():
    assert typical_step(run(queued(KERNELS_S), gpu=None)) == pytest.approx(QUEUEING_S)
    assert typical_step(run(np.array([1.0, 1, 1, 9]))) == 1
    even = run(np.full(STEPS, KERNELS_S))
    assert typical_step(even) == pytest.approx(KERNELS_S)
    assert typical_step(even, start=1e6) is None
    assert "step_s" not in [each.name for each in compare(even, even).known()]


def test_a_steady_gpu_is_no_slowdown_at_any_moment():
    for seed, steps in enumerate(range(400, STEPS, 230)):
        kernels = KERNELS_S * np.random.default_rng(seed).uniform(0.5, 1.5, STEPS)
        assert diagnose(run(queued(kernels)[:steps])).findings == [], steps


@pytest.mark.parametrize(
    ("throttled", "cause"),
    [(lambda x: x > 0.4, "has begun to throttle"), (lambda x: True, "no known reason")],
    ids=["newly throttled", "always throttled"],
)
def test_a_gpu_that_slows_is_found_although_the_fastest_steps_do_not(throttled, cause):
    recording = run(queued(np.linspace(KERNELS_S, 2 * KERNELS_S, STEPS)), throttled=throttled)
    (finding,) = diagnose(recording).findings
    assert (finding.kind, cause in finding.summary) == ("slowdown", True)
    assert finding.evidence[0].startswith("The average step went from")


@pytest.mark.parametrize(
    ("busy", "neighbours", "is_stall"),
    [(35, {}, True), (98, {}, False), (98, {"x": GIB}, True), (98, {"Xorg": 2**22}, False)],
)
def test_reading_input_is_no_stall_while_the_job_keeps_its_gpu_busy(busy, neighbours, is_stall):
    gpu = Gpu(t=0, key="a", label="cuda:0", neighbours=neighbours)
    recording = run(np.full(1000, KERNELS_S), gpu, utilisation=lambda x: busy)
    rows = [
        ProfileRow(site=Site(file="train.py", line=3), phase="input", samples=70),
        ProfileRow(phase="backward", samples=30),
    ]
    for t in range(10, 50, 10):
        recording.add(Profile(t=t, span_s=5, rows=rows))
    found = [(f.kind, f.evidence[2]) for f in diagnose(recording).findings]
    assert found == [("input-stall", f"cuda:0 was busy {busy}% of the time.")] * is_stall


def test_emptying_the_cache_is_an_effect_although_no_tensor_is_freed():
    recording = run(
        np.full(1000, KERNELS_S),
        allocated=lambda x: GIB,
        reserved=lambda x: np.where(x < 0.5, 8 * GIB, 2 * GIB),
    )
    before, after = effect.measure(recording, 5, 20), effect.measure(recording, 30, 45)
    assert (after.gpu, after.gpu_reserved) == (GIB, 2 * GIB)
    said = effect.verdict(recording, before, after)
    assert said == "It helped: the GPU cache fell from 8.0 GiB to 2.0 GiB."
    assert effect.measure(run(np.ones(9), gpu=None), 0, 9).gpu_reserved is None
