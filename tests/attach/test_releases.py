"""The probes of two releases run side by side in one job."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from mlwatch.attach.link import sweep_sockets
from mlwatch.probes import address
from mlwatch.recording import names
from mlwatch.recording.records import Census, Note, Notice, Peak, Stacks
from tests.helpers import MLWATCH, ROOT, wait_until

MARKING = """\
import os, select, sys, time, mlwatch
print("ready", flush=True)
while not select.select([sys.stdin], [], [], 0.01)[0]:
    mlwatch.step()
    mlwatch.note("here")
    mlwatch.log("accuracy", 0.5)
mlwatch.listen()
if (child := os.fork()) == 0:
    mlwatch.step()
    os._exit(7)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
TRAINING = """\
import select, sys, torch
model = torch.nn.Linear(256, 256)
optimizer = torch.optim.SGD(model.parameters())
print("ready", flush=True)
while not select.select([sys.stdin], [], [], 0.01)[0]:
    model(torch.ones(64, 256)).sum().backward()
    optimizer.step()
"""


@pytest.fixture(scope="module")
def other_release(tmp_path_factory):
    """Runs a copy of mlwatch whose probe greets with another command."""
    folder = tmp_path_factory.mktemp("release")
    package = shutil.copytree(ROOT / "mlwatch", folder / "mlwatch")
    shutil.copytree(ROOT / "probes", package / "probes", dirs_exist_ok=True)
    for file in (package / "probes/probe.py", package / "attach/__init__.py"):
        assert '"hello"' in file.read_text()
        file.write_text(file.read_text().replace('"hello"', '"good day"'))

    def run(*words):
        environment = os.environ | {"PYTHONPATH": str(folder)}
        command = [*MLWATCH, *map(str, words)]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def start_script(start_job, folder, source):
    (folder / "job.py").write_text(source)
    return start_job(folder / "job.py")


@pytest.mark.parametrize("is_first", [False, True], ids=["second", "first"])
def test_the_jobs_calls_reach_each_probe(start_job, watch, other_release, tmp_path, is_first):
    job = start_script(start_job, tmp_path, MARKING)
    if is_first:
        watch(job).close()
    other_release("inject", job.pid)
    session = watch(job)
    recording = session.recording
    wait_until(lambda: len(recording.series(names.STEP)) and recording.records(Note), "steps")
    wait_until(lambda: len(recording.series(names.metric("accuracy"))), "the logged value")
    wait_until(lambda: recording.records(Census), "a scan")
    session.inspect("stacks")
    assert len(recording.latest(Stacks).threads) == 1
    wait_until(lambda: psutil.Process(job.pid).num_threads() == 3, "one thread for each probe")
    assert job.finish() == 7
    assert job.errors == "" or sys.version_info >= (3, 12)  # which warns of a fork with threads
    assert not list(Path(address.private_folder()).glob(f"{job.pid}-*"))


def test_the_other_releases_remedy_stays(start_job, watch, other_release, tmp_path):
    job = start_script(start_job, tmp_path, MARKING)
    other_release("apply", job.pid, "trim", "--measure=0.2s")
    session = watch(job)
    wait_until(lambda: any("Another release" in n.text for n in session.recording.records(Notice)))
    session.close()
    other_release("apply", job.pid, "trim", "--undo")  # which fails if it is not in force
    assert job.finish() == 7


@pytest.mark.framework
def test_both_releases_can_follow_operators(start_job, watch, other_release, tmp_path):
    job = start_script(start_job, tmp_path, TRAINING)
    other_release("peak", job.pid)
    session = watch(job)
    session.inspect("peak")
    assert session.recording.latest(Peak)
    other_release("peak", job.pid)
    assert (job.finish(), job.errors) == (0, "")


def test_the_sockets_of_dead_jobs_are_swept_whatever_their_release():
    with subprocess.Popen([sys.executable, "-c", ""]) as dead:
        pass
    folder = Path(address.private_folder())
    paths = [folder / f"{dead.pid}.sock", folder / address.socket_name(dead.pid, "0123")]
    for path in paths:
        with socket.socket(socket.AF_UNIX) as left:
            left.bind(str(path))
    sweep_sockets()
    assert not any(path.exists() for path in paths)
