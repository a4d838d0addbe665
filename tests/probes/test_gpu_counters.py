"""PyTorch's GPU counters and steps, in the loops and beside the threads that GPU jobs have."""

import pytest

from mlwatch.recording import names
from mlwatch.recording.records import Clock, Notice, Trace
from tests.helpers import line_of, mlwatch_json, wait_until

pytestmark = pytest.mark.framework
MIB = 2**20


@pytest.mark.parametrize("case", ["beside_other_threads", "without_steps"])
def test_the_counters_need_neither_quiet_threads_nor_steps(start_job, watch, case):
    recording = watch(start_job("pretend_gpu_loops", case)).recording
    name = names.gpu("cuda:0", "allocated")
    wait_until(lambda: len(recording.series(name)) > 3, "readings", 60)
    assert recording.series(name).last[1] == 100 * MIB


@pytest.mark.parametrize(
    ("case", "clock"), [("replaying", "CUDA graph replay"), ("generating", "model call")]
)
def test_each_turn_of_the_loop_is_one_step(start_job, watch, case, clock):
    recording = watch(start_job("pretend_gpu_loops", case)).recording
    # Sooner than the minute after which an inner module's calls would count.
    wait_until(lambda: len(recording.series(names.STEP)) > 30, "steps", 45)
    assert recording.latest(Clock).name == clock
    assert recording.series(names.STEP).buckets(0, recording.duration_s, 1).low[0] >= 0.02


def test_a_gpus_peak_is_its_allocators_with_an_operators_working_space(start_job):
    peak = mlwatch_json("peak", start_job("pretend_gpu_loops", "with_working_space").pid)
    assert (peak["device"], peak["peak"]) == ("cuda:0", 149 * MIB)
    assert peak["line"] == line_of("pretend_gpu_loops", "# the peak")
    assert sum(peak["parts"].values()) == peak["peak"]


def test_a_line_trace_of_a_gpu_that_only_the_driver_knows_is_declined(start_job, watch):
    job = start_job("pretend_gpu_loops", "generating")
    session = watch(job, investigate=False)
    reply = session._probed(job.pid).connection.link.ask(
        "trace", 30, what="lines", device="NVIDIA H100"
    )
    assert "cannot be read" in reply["declined"]
    assert wait_until(lambda: session.recording.latest(Trace)).device == "NVIDIA H100"
    assert not session.recording.records(Notice)
