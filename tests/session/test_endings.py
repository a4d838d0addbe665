"""A job that ends while it is watched leaves a whole recording that says how."""

import os
import signal

import pytest

from mlwatch.recording import open_recording
from mlwatch.recording.records import Census, End, Notice, ProbeStatus, Stacks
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


DYING = """\
import select, sys, torch
class Unprintable(MemoryError):
    def __str__(self):
        raise ValueError
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters())
print("ready", flush=True)
while not select.select([sys.stdin], [], [], 0.02)[0]:
    optimizer.step()
# As if that part of mlwatch had not been installed.
sys.modules[sys.modules["_mlwatch_probe.probe"].__package__ + ".saving"] = None


kept = bytearray(2**24)
raise Unprintable
"""


@pytest.mark.framework
def test_a_part_of_the_exit_report_that_fails_takes_no_other_with_it(start_job, watch, tmp_path):
    (script := tmp_path / "dying.py").write_text(DYING)
    job = start_job(script, cwd=tmp_path)
    session = watch(job, auto=True)
    wait_until(lambda: session.diagnosis.checked, "a first diagnosis")
    job.tell()
    assert session.wait(120)
    recording = open_recording(session.recording.path)
    end = recording.latest(End)
    assert (end.how, end.exception, end.stack[-1].line) == ("out-of-memory", "Unprintable", 15)
    assert [each.why for each in recording.records(Stacks)][-1] == "failure"
    assert "kept" in [each.path for each in recording.latest(Census).holders]
    assert "The weights could not be saved" in recording.latest(Notice).text
