"""The job cannot tell that it is watched."""

import pytest

from mlwatch.attach import connect, find_process
from mlwatch.recording import names
from mlwatch.recording.records import Census, Notice, Profile
from tests.helpers import wait_until

pytestmark = pytest.mark.framework


@pytest.mark.parametrize(
    ("framework", "compiled"),
    [("torch", "nothing"), ("torch", "model"), ("torch", "step"), ("tensorflow", "step")],
)
def test_same_weights_no_recompiles_and_nothing_left_patched(start_job, watch, framework, compiled):
    job = start_job("invisible", framework, compiled)
    weights = job.ask("weights()")
    assert job.ask("weights()") == weights
    compilations, functions = job.ask("compilations()"), job.ask("functions()")
    session = watch(job)
    patched = wait_until(lambda: (now := job.ask("functions()")) != functions and now, "hooks")
    assert all(patched[name][1] == signature for name, (_, signature) in functions.items())

    def trained_under_watch():
        assert job.ask("weights()") == weights
        recording = session.recording
        # A TensorFlow round takes seconds and counts as 20 steps: its compiled calls run no
        # optimizer in Python, and their own clock takes over only after a long silence.
        has_steps = len(recording.series(names.STEP)) > 20
        return has_steps and recording.latest(Census) and recording.latest(Profile)

    wait_until(trained_under_watch, "steps, a census and samples")
    session.close()
    wait_until(lambda: job.ask("functions()") == functions, "the original functions", 20)
    assert job.ask("weights()") == weights
    assert job.ask("compilations()") == compilations
    assert not session.recording.records(Notice)
    assert job.finish() == 0


def test_compiling_while_watched_traces_nothing_of_the_probe(start_job, watch):
    plain, watched = (start_job("invisible", "torch", "step") for _ in range(2))
    session = watch(watched)
    wait_until(lambda: watched.ask("is_hooked()"), "hooks")
    assert watched.ask("weights()") == plain.ask("weights()")
    session.close()
    wait_until(lambda: not watched.ask("is_hooked()"), "the original functions", 20)
    assert watched.ask("weights()") == plain.ask("weights()")
    assert watched.ask("compilations()") == plain.ask("compilations()")


def test_a_census_keeps_no_variable_alive(start_job):
    job = start_job("invisible", "torch", "nothing")
    link = connect(find_process(job.pid))
    job.tell("is_freed_after_a_census()")
    job.wait_for("holding")
    link.ask("memory")
    assert job.ask("go on") is True


def test_sampling_keeps_no_frame_alive(start_job, watch):
    job = start_job("invisible", "torch", "nothing")
    session = watch(job)
    wait_until(lambda: session.recording.records(Profile), "samples")
    # The last may still be in the hands of a sample or a census.
    assert job.ask("outliving_their_function(2)") <= 1


@pytest.mark.slow
def test_censuses_are_safe_beside_threads_that_change_everything(start_job):
    job, messages = start_job("restless_tensors"), []
    link = connect(find_process(job.pid))
    link.on_message = messages.append
    # First with no steps known, and then with the second pass waiting for a quiet moment.
    link.ask("watch", passive=True)
    for _ in range(200):
        link.ask("memory", 60)
    connect(find_process(job.pid)).ask("watch")
    wait_until(lambda: any(message.get("steps") for message in messages[-20:]), "steps")
    for _ in range(5):
        link.ask("memory", 60)
    assert [message for message in messages if message["type"] == "Notice"] == []
    assert (job.finish(), job.errors) == (0, "")
