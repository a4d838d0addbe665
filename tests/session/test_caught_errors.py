"""The job's own code, or a library's, catches the error and exits."""

import signal
import sys

import pytest

from mlwatch.recording.records import Census, End, Profile
from mlwatch.report import build_report
from tests.helpers import line_of, wait_until

slow = pytest.mark.slow


@pytest.fixture
def ended(start_job, watch, tmp_path):
    def run(case, command):
        job = start_job("giving_up", case, python=sys.executable, cwd=tmp_path)
        session = watch(job)
        wait_until(lambda: session.recording.main.latest(Census))
        job.tell(command)
        assert session.wait(60)
        return job, session.recording

    return run


@pytest.mark.parametrize(
    "case",
    ["by_hand", pytest.param("under_hydra", marks=slow), pytest.param("spawned", marks=slow)],
)
def test_running_out_of_memory_is_still_told(ended, case):
    job, recording = ended(case, "allocate")
    death = build_report(recording).post_mortem
    assert (job.finish(), death.how) == (1, "out-of-memory")
    assert "MemoryError" in recording.latest(End).detail
    if case != "spawned":  # whose parent raises an error of its own
        assert death.stack[-1].line == line_of("giving_up", "# too much")
        assert death.holders[0].path == "replay"


def test_another_error_is_named_but_is_no_crash(ended):
    end = ended("by_hand", "fail")[1].latest(End)
    assert (end.how, end.exit_code) == ("exited", 1)
    assert end.detail.endswith("code 1 after catching ValueError: bad batch after 20")


def test_an_error_that_the_job_got_over_is_not_blamed(ended):
    end = ended("carrying_on", "allocate")[1].latest(End)
    assert (end.how, end.exit_code, end.exception) == ("exited", 3, None)


def test_a_probe_that_loads_after_ctrl_c_leaves_the_job_its_signal(start_job, watch):
    job = start_job("giving_up", "interrupted", python=sys.executable)
    recording = watch(job).recording
    wait_until(lambda: recording.latest(Profile))
    assert job.finish() == -signal.SIGINT
