"""Runs a case's job under `mlwatch record`, and keeps the file."""

import contextlib
import ctypes
import os
import shutil
import subprocess
import sys
import time

from mlwatch.diagnosis import diagnose
from mlwatch.recording import open_recording
from mlwatch.recording.records import RemedyEvent
from tests.golden.cases import STAGE
from tests.golden.privacy import private_details
from tests.helpers import JOB_FOLDERS, MLWATCH, wait_until
from tests.trees import end_family

PTRACE_SEIZE = 0x4206
LEAST_S = 24
MOST_S = 150
# Diagnosing more often would take processor time from the job.
LOOK_S = 3


@contextlib.contextmanager
def staged_jobs():
    """Copies of the jobs, beside a link to this Python's environment."""
    STAGE.mkdir(exist_ok=True)
    if any(STAGE.iterdir()):
        raise SystemExit(f"{STAGE} must be empty, since recording removes what it holds.")
    try:
        (STAGE / "venv").symlink_to(sys.prefix)
        for folder in JOB_FOLDERS:
            for script in folder.glob("[!_]*.py"):
                shutil.copy(script, STAGE)
        yield
    finally:
        for path in STAGE.iterdir():
            is_folder = path.is_dir() and not path.is_symlink()
            (shutil.rmtree if is_folder else os.unlink)(path)


def record(case):
    """Within `staged_jobs`."""
    draft = STAGE / case.path.name
    (_launch if case.how == "launch" else _attach)(case, draft)
    recording = open_recording(draft)
    assert _shows_case(case, recording), f"{case.name}: {diagnose(recording)}"
    assert not private_details(recording), f"{case.name}: {private_details(recording)}"
    case.path.parent.mkdir(exist_ok=True)
    shutil.copyfile(draft, case.path)


def _shows_case(case, recording):
    diagnosis = diagnose(recording)
    alarms = [finding for finding in diagnosis.findings if finding.is_alarm]
    return (
        diagnosis.state == case.state
        and sorted(alarm.kind for alarm in alarms) == sorted(case.kinds)
        and all(bool(alarm.source) == case.names_line for alarm in alarms)
        and (case.how != "repair" or any(event.after for event in recording.records(RemedyEvent)))
    )


@contextlib.contextmanager
def _running(command, **options):
    environment = {**os.environ, "PATH": f"{STAGE}/venv/bin:{os.environ['PATH']}"}
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **options}
    with subprocess.Popen(command, cwd=STAGE, env=environment, text=True, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                end_family(process.pid)
                process.kill()


def _launch(case, draft):
    script = STAGE / f"{case.name}.sh"
    script.write_text(case.command)
    with _running([*MLWATCH, "record", "-o", draft, "--", "sh", script.name]) as monitor:
        monitor.wait(MOST_S)


def _attach(case, draft):
    with _running(case.command.split(), stdout=subprocess.PIPE) as job:
        assert "ready\n" in job.stdout, f"{case.name} did not start"
        if case.how == "outside":
            assert ctypes.CDLL(None).ptrace(PTRACE_SEIZE, job.pid, None, None) == 0
        flags = ["--auto"] if case.how == "repair" else []
        with _running([*MLWATCH, "record", "--pid", str(job.pid), "-o", draft, *flags]) as monitor:
            wait_until(draft.exists, "the recording")
            _wait_until_shown(case, draft)
            monitor.terminate()
            monitor.wait(MOST_S)


def _wait_until_shown(case, draft):
    def is_shown():
        time.sleep(LOOK_S)
        recording = open_recording(draft)
        return recording.duration_s > LEAST_S and _shows_case(case, recording)

    # `record` goes on to say what was shown instead.
    with contextlib.suppress(AssertionError):
        wait_until(is_shown, seconds=MOST_S)
