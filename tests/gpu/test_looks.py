"""What is asked for on demand, against what the job itself knows."""

import subprocess

import pytest

from mlwatch import load
from mlwatch.diagnosis.peak import latest_peak
from mlwatch.errors import InputError
from mlwatch.recording import names
from mlwatch.recording.records import Census, Notice, OperatorTrace
from mlwatch.views.operators import operator_rows
from tests.gpu.bench import Checks, gpu_series
from tests.helpers import JOB_PYTHON, line_of, mlwatch_json, wait_until
from tests.probes.test_peak import KERAS_WEIGHTS, check_same_steps
from tests.probes.test_segments import read_by_pytorch

pytestmark = [pytest.mark.gpu, pytest.mark.slow]
checks = Checks()
WEIGHTS = 4 * (2 * 32 * 4096 + 4096 + 32)
WIDE = 2048 * 4096 * 2  # the bytes of the wide layer's output
LOADER = """
import sys, torch
load = lambda name: torch.load(f"{sys.argv[1]}/{name}.pt", weights_only=True)
print(load("model")["0.weight"].device, "cuda" in load("random_state"), "scale" in load("scaler"))
"""


def twins(bench):
    return bench.start("gpu_steps", bench.device), bench.start("gpu_steps", bench.device)


def traced(session, job):
    wait_until(lambda: len(session.recording.series(names.STEP)) > 5, "steps")
    session.inspect("speed", job.pid)
    assert not session.recording.records(Notice)
    return session.recording.latest(OperatorTrace)


@checks.add
def peak(bench):
    job, plain = twins(bench)
    found = mlwatch_json("peak", job.pid)
    assert (found["device"], found["line"]) == (bench.label, line_of("gpu_steps", "# the peak"))
    assert found["parts"]["parameters"] == WEIGHTS
    assert found["modules"][0] == {"name": "1", "bytes": WIDE}
    assert found["largest_batch"]["low"] > found["batch"] == 2048
    if bench.is_gpu:
        assert found["peak"] == pytest.approx(plain.ask("peak"), rel=0.15)
    check_same_steps(job, plain)


@checks.add
def operators(bench):
    job = bench.start("gpu_steps", bench.device)
    trace = traced(bench.watch(job), job)
    seen = {(row.operator, row.module) for row in operator_rows(trace)}
    assert {("aten::tanh", "Sequential.1"), ("aten::tanh_backward", "Sequential.1")} <= seen
    assert ("GPU" in {trace.names[thread] for thread in trace.threads}) == bench.is_gpu


@checks.add
def steps_are_as_fast_after_a_trace(bench):
    bench.needs_gpu()
    job = bench.start("gpu_loops", "eager")

    def quickest():
        count = len(job.wait_for("own"))
        return min(map(float, job.wait_for("own", count + 15)[count + 1 :]))

    before = quickest()
    mlwatch_json("speed", job.pid)
    mlwatch_json("speed", job.pid)
    assert quickest() < 1.1 * before


@checks.add
def counters_and_steps_of_every_kind_of_loop(bench):
    bench.needs_gpu()
    for case in ("compiled", "replayed", "decoding"):
        session = bench.watch(bench.start("gpu_loops", case))
        assert gpu_series(session, "allocated").last[1] > 0
        wait_until(lambda s=session: len(s.recording.series(names.STEP)) > 100, case, 30)
        bench.close()


@checks.add
def save(bench):
    job, plain = twins(bench)
    assert mlwatch_json("save", job.pid, "-o", bench.folder)["moment"] == "between steps"
    loaded = subprocess.check_output([JOB_PYTHON, "-c", LOADER, bench.folder], text=True)
    assert loaded.split() == [bench.label, str(bench.is_gpu), "True"]
    check_same_steps(job, plain)


@checks.add
def out_of_memory(bench):
    job = bench.start("gpu_steps", bench.device)
    session = bench.watch(job)
    wait_until(lambda: session.recording.latest(Census), "a census")
    job.tell("oom")
    assert session.wait(60)
    death = load(session.recording.path).report.post_mortem
    assert (death.how, death.failed_allocation) == ("out-of-memory", 2**46), death
    assert death.stack[-1].line == line_of("gpu_steps", "# too much")
    assert {"model", "optimizer"} & {holder.path for holder in death.holders}


def check_segments(bench, settings):
    bench.needs_gpu()
    job = bench.start("gpu_steps", bench.device, PYTORCH_CUDA_ALLOC_CONF=settings)
    own, path = job.ask("pause"), bench.folder / "snapshot.pickle"
    (device,) = mlwatch_json("segments", job.pid, "-o", path)["devices"]
    gaps = {
        str(segment["address"]): [[gap["offset"], gap["bytes"]] for gap in segment["gaps"]]
        for pool in device["pools"]
        for segment in pool["map"]
    }
    assert gaps == own
    assert f"segments: {len(own)}\n" in read_by_pytorch(path)
    job.tell()
    job.wait_for("step", len(job.wait_for("step")) + 2)
    return job


@checks.add
def segments(bench):
    job = check_segments(bench, "backend:native")
    job.ask("history")
    with pytest.raises(InputError, match="its own memory history"):
        bench.watch(job).inspect("segments", job.pid)


@checks.add
def expandable_segments(bench):
    check_segments(bench, "expandable_segments:True")


@checks.add
def no_segments_without_the_caching_allocator(bench):
    job = bench.start("gpu_steps", bench.device, PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync")
    with pytest.raises(InputError, match="cudaMallocAsync" if bench.is_gpu else "not using"):
        bench.watch(job).inspect("segments", job.pid)


@checks.add
def tensorflows_peak_operators_and_save(bench):
    label = bench.tensorflow_label()
    job = bench.start("peak_steps", "tensorflow")
    session = bench.watch(job)
    session.inspect("peak", job.pid)
    found = latest_peak(session.recording)
    assert (found.device, found.parts["parameters"]) == (label, KERAS_WEIGHTS)
    assert any("MatMul" in row.operator for row in operator_rows(traced(session, job)))
    session.inspect("save", job.pid, folder=str(bench.folder))
    assert (bench.folder / "model.weights.h5").exists()
    with pytest.raises(InputError, match="PyTorch"):
        session.inspect("segments", job.pid)


@checks.each
def test_it_agrees(outcome):
    outcome.result()
