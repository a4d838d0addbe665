"""What a job does on a GPU, as far as the CPU can: half precision, and autograd's own thread."""

import pytest

from mlwatch.diagnosis.peak import latest_peak
from mlwatch.errors import InputError
from mlwatch.recording import names
from mlwatch.recording.records import Notice
from mlwatch.remedies import Options
from tests.episodes import Trial, running
from tests.helpers import line_of, mlwatch_json, wait_for_alarms, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("gpu_ways")]


@pytest.fixture(scope="module")
def episodes():
    with running("torch_episodes", "cpu", "engine-thread", "pluggable") as job:
        yield job


@pytest.mark.parametrize(
    ("case", "said", "rounding"),
    [
        ("mixed_precision", "recomputes", 0),
        ("grad_scaler", "recomputes", 0),
        ("backward_under_autocast", "recomputes", 0),
        ("partly_checkpointed", "recomputes", 0),
        ("side_stream", "recomputes", 0),
        ("bmm", "gradient without", 1e-4),
        ("large_sum", "gradient without", 0),
        ("broadcast_mixed_precision", "broadcast operand", 2e-2),
        ("outer_mixed_precision", "broadcast operand", 2e-2),
        ("checkpointed_broadcast", "broadcast operand", 1e-4),
    ],
)
def test_chunk_changes_no_result_and_needs_no_counters(episodes, case, said, rounding):
    with Trial(episodes, case, "chunk") as trial:
        assert trial.apply(budget=2**16).state == "applied"
        wait_until(lambda: said in trial.notices(), "chunk to act", 30)
        trial.check_results(rounding)
        assert "chunk" in trial.session.in_force


def test_the_peak_is_the_same_in_whichever_thread_the_backward_pass_runs(start_job):
    jobs = (start_job("threaded_steps", "recomputing", *how) for how in ([], ["own-thread"]))
    engines, own = (mlwatch_json("peak", job.pid) for job in jobs)
    assert engines["line"] == own["line"] == line_of("threaded_steps", "# recomputing")
    assert engines["parts"] == pytest.approx(own["parts"], abs=1000)
    assert engines["modules"][0] == {"name": "wide.1", "bytes": 512 * 4096 * 4}


@pytest.mark.parametrize("look", ["peak", "speed"])
def test_no_close_look_is_taken_at_a_job_that_updates_in_its_backward_pass(start_job, watch, look):
    job = start_job("threaded_steps", "updating_in_backward")
    session = watch(job, investigate=False)
    wait_until(lambda: session.recording.series(names.STEP).last)
    with pytest.raises(InputError, match="within its backward pass"):
        session.inspect(look, job.pid)
    assert job.process.poll() is None


def test_another_threads_model_is_left_alone_and_said_to_be_left_out(start_job, watch):
    job = start_job("threaded_steps", "beside_another_model")
    session = watch(job, investigate=False)
    session.inspect("peak", job.pid)
    assert "Traceback" not in job.errors
    assert "other threads" in " ".join(latest_peak(session.recording).unseen)


def test_the_backward_trace_finds_the_forward_line(start_job, watch):
    session = watch(start_job("threaded_steps", "expanding"))
    wait_for_alarms(session, [("memory-spike", line_of("threaded_steps", "# expanding"))], 90)


def test_released_graphs_are_read_back_in_the_engines_thread(start_job, watch):
    job = start_job("threaded_steps", "keeping_graphs")
    session = watch(job)
    event = session.apply("release-tapes", Options(target="kept"))
    assert (event.state, "Moving" in event.detail) == ("applied", True), event.detail
    assert set(job.wait_for("same", len(job.wait_for("same")) + 2)) == {"True"}
    assert not session.recording.records(Notice)
