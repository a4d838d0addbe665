"""A job that ends while it is watched leaves a whole recording that says how."""

import os
import signal

import pytest

from mlwatch.recording import open_recording
from mlwatch.recording.records import End, ProbeStatus
from tests.helpers import wait_until


@pytest.mark.parametrize(
    ("end", "how", "code", "number"),
    [
        (lambda job: job.process.stdin.close(), "exited", 0, None),
        (lambda job: job.tell("os._exit(7)"), "exited", 7, None),
        (lambda job: os.kill(job.pid, signal.SIGKILL), "killed", None, signal.SIGKILL),
        (lambda job: os.kill(job.pid, signal.SIGTERM), "killed", None, signal.SIGTERM),
        (lambda job: job.tell("ctypes.string_at(0)"), "crashed", None, signal.SIGSEGV),
    ],
    ids=["returns", "exits", "SIGKILL", "SIGTERM", "segfault"],
)
def test_the_recording_says_how_the_job_ended(start_job, watch, tmp_path, end, how, code, number):
    job = start_job("plain_python", cwd=tmp_path)
    session = watch(job, output=tmp_path / "run.mlwatch")
    end(job)
    assert session.wait(60)
    recording = open_recording(tmp_path / "run.mlwatch")
    ending = recording.latest(End)
    assert (ending.how, ending.signal, recording.damage) == (how, number, [])
    # Only root is told of another's exit code of 0.
    assert ending.exit_code == code or (code == 0 and os.geteuid() != 0)


def test_a_frozen_job_is_said_to_have_stopped_answering_and_can_be_left(start_job, watch):
    job = start_job("plain_python")
    session = watch(job)
    os.kill(job.pid, signal.SIGSTOP)
    wait_until(lambda: session.recording.latest(ProbeStatus).state == "unresponsive")
    session.close()
    assert session.recording.latest(End).how == "detached"
    os.kill(job.pid, signal.SIGCONT)
    assert job.finish() == 0


def test_a_job_that_is_slow_to_shut_down_is_not_said_to_be_silent(start_job, watch):
    job = start_job("plain_python")
    job.ask("bool(__import__('atexit').register(time.sleep, 4))")  # runs after the probe has left
    session = watch(job)
    wait_until(lambda: job.ask("len(probe().listeners)"))
    assert job.finish() == 0
    assert session.wait(60)
    assert session.recording.latest(ProbeStatus).state == "attached"
