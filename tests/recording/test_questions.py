"""A command that asks a job something leaves no recording, and pushes none out."""

import os
from pathlib import Path

import pytest

from mlwatch.recording import library
from tests.helpers import mlwatch
from tests.recording.samples import write_run

JOB = Path(__file__).parent / "stepping_job.py"


@pytest.fixture
def full_store():
    """Two finished recordings, over the cap, so that any pruning deletes the older one."""
    paths = {write_run(library.new_path(pid)) for pid in (1, 2)}
    library.set_cap(1)
    return paths


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        (["stacks"], "stepping_job.py"),
        (["peak"], "The peak was not found"),
        (["segments"], "No snapshot was taken"),
        (["save", "-o", "weights"], "Nothing was saved"),
        (["apply", "trim", "--preview"], "Risk:"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_a_question_leaves_no_file_and_prunes_none(
    question, answer, start_job, full_store, tmp_path
):
    job, (command, *flags) = start_job(JOB, "--listen"), question
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    done = mlwatch(command, job.pid, *flags, cwd=tmp_path, env=environment)
    assert answer in done.stdout + done.stderr
    assert (set(library.folder().iterdir()), list(tmp_path.iterdir())) == (full_store, [])


def test_stacks_starts_no_session_and_masks_secrets(start_job):
    job, secret = start_job("plain_python"), "hf_" + "aB3dE6gH9j" * 4
    job.ask(f"setattr(__import__('threading').main_thread(), 'name', 'upload {secret}')")
    done = mlwatch("stacks", job.pid, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "upload ***" in done.stdout
    assert "aB3dE6gH9j" not in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "psutil" in imported
    assert not imported & {"numpy", "mlwatch.session.base"}


def test_recording_to_a_named_file_prunes_nothing(start_job, full_store, tmp_path):
    job = start_job(JOB, "--listen")
    done = mlwatch("record", "--pid", job.pid, "--duration", 0.5, "-o", tmp_path / "run.mlwatch")
    assert (done.returncode, set(library.folder().iterdir())) == (0, full_store)
