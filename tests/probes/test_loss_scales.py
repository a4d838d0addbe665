"""A loss is recorded without its scaler's scale, and with every factor of the job's own."""

import importlib.util

import pytest

from mlwatch.recording import names
from tests.helpers import wait_until
from tests.probes.test_values import LOSS, notices_of, values_of

pytestmark = pytest.mark.framework


def readings_of(job, recording, loop):
    """At least two, of which the last is of that loop."""
    job.tell(loop)
    job.wait_for("step", len(job.lines) + 2)
    count = len(recording.series(names.LOSS))
    wait_until(lambda: len(recording.series(names.LOSS)) > count + 1, f"the loss of {loop}", 60)
    return set(values_of(recording, names.LOSS))


def test_a_weight_stays_in_the_loss_and_a_scale_does_not(start_job, watch):
    job = start_job("scaled_losses", "torch", "weighted")
    recording = watch(job).recording
    for loop in ("weighted", "divided", "several"):
        assert readings_of(job, recording, loop) == {LOSS}, loop
    job.tell("unseen")
    job.wait_for("step", len(job.lines) + 12)
    assert (set(values_of(recording, names.LOSS)), notices_of(recording)) == ({LOSS}, [])


@pytest.mark.slow
@pytest.mark.parametrize("first", ["compiled", "weighted"], ids=["before", "while watched"])
def test_a_scaler_in_compiled_code_is_seen_and_causes_no_recompile(start_job, watch, first):
    job = start_job("scaled_losses", "torch", first)
    session = watch(job)
    for loop in (first, "compiled"):
        assert readings_of(job, session.recording, loop) == {LOSS}
    session.close()
    job.wait_for("step", len(job.lines) + 5)
    assert (job.finish(), notices_of(session.recording)) == (0, []), job.errors


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "loops", "needs"),
    [
        ("library", ["accelerate", "lightning"], ["accelerate", "lightning"]),
        ("tensorflow", ["in_a_helper", "by_another_name"], ["tensorflow"]),
    ],
)
def test_a_librarys_scale_is_left_out_wherever_it_is_applied(start_job, watch, kind, loops, needs):
    if not all(map(importlib.util.find_spec, needs)):
        pytest.skip(f"needs {needs}")
    job = start_job("scaled_losses", kind, loops[0])
    recording = watch(job).recording
    for loop in loops:
        assert readings_of(job, recording, loop) == {LOSS}, loop
    assert notices_of(recording) == []
