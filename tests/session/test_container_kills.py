"""What is left of a recording when the job's whole container is killed, as on Kubernetes."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from mlwatch import load
from mlwatch.units import MIB
from tests.cgroups import joining
from tests.helpers import MLWATCH, mlwatch, script_path, wait_until
from tests.trees import needs_namespaces, shell_script

pytestmark = pytest.mark.slow


@needs_namespaces
def test_a_watch_beside_the_container_records_its_death(limited, start_job, tmp_path):
    group = limited(250 * MIB)
    if (whole := group / "memory.oom.group").exists():
        whole.write_text("1")
    inside = f'mount -t tmpfs none /tmp; exec {sys.executable} "$@"'
    container = shell_script(tmp_path, f"exec unshare --mount sh -c '{inside}' sh \"$@\"")
    job = start_job(
        "seeming_trainer", "/tmp", tmp_path, python=container, preexec_fn=joining(group)
    )
    command = [*MLWATCH, "watch", "--match", str(tmp_path)]
    with subprocess.Popen(command) as watch:
        try:
            folder = Path(os.environ["XDG_DATA_HOME"])
            (path,) = wait_until(lambda: list(folder.glob("mlwatch/**/*.mlwatch")), "a recording")
            job.tell("leak")
            assert job.process.wait(120) == -signal.SIGKILL
        finally:
            watch.terminate()  # as Kubernetes does, once the job has ended
    report = load(path).report
    assert (report.ended, report.post_mortem.holders[0].path) == ("out-of-memory", "kept")


@pytest.mark.parametrize("word", ["leak", "steady"])
def test_a_record_inside_the_container_keeps_its_findings_and_claims_no_end(tmp_path, word):
    path, job = tmp_path / "run.mlwatch", [sys.executable, script_path("seeming_trainer")]
    command = [*MLWATCH, "record", "-o", path, "--", *job, tmp_path, word]
    state = "alarm" if word == "leak" else "healthy"
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as monitor:
        try:
            wait_until(lambda: path.exists() and load(path).report.state == state, "a verdict")
        finally:
            os.killpg(monitor.pid, signal.SIGKILL)
    report = load(path).report
    assert (report.ended, report.exit_code, report.post_mortem) == ("unfinished", None, None)
    headline = mlwatch("report", path).stdout.splitlines()[0]
    assert headline.startswith("Leaking") if word == "leak" else "not known" in headline
