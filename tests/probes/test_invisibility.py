"""The job cannot tell that a census or a sample took place."""

import contextlib
import os
import sys

import pytest

from mlwatch.attach import connect, find_process
from mlwatch.recording import names
from mlwatch.recording.records import Census, Notice, Profile
from mlwatch.session.local import LocalSession
from tests.helpers import script_path, wait_until
from tests.pythons import every_build


def look_closely(job, censuses):
    """Returns the sizes of all the holders that the censuses saw."""
    messages = []
    with contextlib.closing(connect(find_process(job.pid))) as link:
        link.on_message = messages.append
        link.ask("watch")
        link.ask("focus", seconds=10)
        for _ in range(censuses):
            assert job.process.poll() is None, job.errors
            link.ask("memory", 60)
    assert [message for message in messages if message["type"] == "Notice"] == []
    assert (job.finish(), job.errors) == (0, "")
    return {h["path"]: h.get("bytes") for message in messages for h in message.get("holders", ())}


@pytest.mark.parametrize("python", every_build())
def test_what_the_job_drops_is_freed_at_once(start_job, python):
    job = start_job("watchful", "memory_that_must_close", python=python)
    assert "crowd" in look_closely(job, 15)


@pytest.mark.parametrize("python", every_build())
def test_the_jobs_finalizers_never_run_in_the_probes_thread(start_job, python):
    job = start_job("watchful", "finalizers_in_their_own_thread", python=python)
    assert "crowd" in look_closely(job, 5)


@pytest.mark.parametrize("python", every_build())
def test_variables_are_read_and_left_whole_under_a_tracer(start_job, python):
    job = start_job("watchful", "variables_under_a_profiler", python=python)
    assert "calls" in look_closely(job, 40)


@pytest.mark.framework
def test_tensors_can_be_swapped_and_run_none_of_their_own_code(start_job):
    sizes = look_closely(start_job("watchful", "tensors_that_notice"), 20)
    assert sizes["wrapper.inner"] == pytest.approx(2**20, rel=0.01)
    assert sizes["first"] >= 8000


@pytest.mark.framework
def test_nested_modules_cost_no_frames(start_job, watch):
    job = start_job("watchful", "recursion_near_the_limit")
    session = watch(job)
    wait_until(lambda: len(session.recording.series(names.STEP)) > 50 or session.ended, "steps")
    assert (job.finish(), job.errors) == (0, "")


def wait_for_everything(recording):
    wait_until(lambda: recording.latest(Profile) and len(recording.series(names.STEP)), "steps", 30)

    def holders():
        return [holder.path for census in recording.records(Census) for holder in census.holders]

    # The first census may come before the job has filled it.
    wait_until(lambda: "kept" in holders(), "a census")
    assert not recording.records(Notice)


def test_a_job_under_gevent_can_be_attached_to(start_job, watch):
    job = start_job("watchful", "greenlets", python=sys.executable)
    wait_for_everything(watch(job).recording)
    assert (job.process.poll(), job.errors) == (None, "")


def test_a_job_may_turn_to_gevent_while_it_is_watched():
    session = LocalSession.launch([sys.executable, str(script_path("watchful")), "greenlets"])
    try:
        wait_for_everything(session.recording)
    finally:
        session.child.kill()
        session.close()


@pytest.mark.framework
def test_cuda_counters_are_read_only_while_no_thread_can_be_allocating(start_job, watch):
    job = start_job("python_allocator", "caching")
    recording = watch(job).recording

    def levels():
        assert job.process.poll() is None
        series = recording.series(names.gpu("cuda:0", "allocated"))
        return len(series) > 12 and series

    buckets = wait_until(levels, "readings", 60).buckets(0, recording.duration_s, 1)
    assert (buckets.low.min(), buckets.high.max()) == (2**20, 2**30)


@pytest.mark.framework
def test_an_allocator_that_has_no_counters_is_no_error(start_job, watch):
    job = start_job("python_allocator", "pluggable")
    recording = watch(job).recording
    wait_until(lambda: len(recording.series(names.STEP)) > 50, "steps", 60)
    assert not recording.records(Notice)


def test_the_probe_takes_no_number_of_a_closed_standard_stream(start_job, watch):
    job = start_job("watchful", "closed_streams")
    recording = watch(job).recording
    wait_until(lambda: recording.latest(Profile), "samples")
    assert not {"1", "2"} & set(os.listdir(f"/proc/{job.pid}/fd"))
