"""`mlwatch record -- CMD`, then `mlwatch report --fail-on`, as a CI step runs them."""

import contextlib
import os
import signal
import subprocess
import sys

import pytest

from mlwatch import load
from tests.helpers import MLWATCH, ROOT, mlwatch, mlwatch_json, script_path, wait_until

JOB = [sys.executable, ROOT / "tests" / "recording" / "stepping_job.py"]
PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.mlwatch"


@pytest.fixture
def record(path):
    """Starts the command under a monitor, in a session with no terminal."""
    with contextlib.ExitStack() as stack:

        def kill_group(monitor):
            if monitor.poll() is None:
                os.killpg(monitor.pid, signal.SIGKILL)

        def start(command, output=path):
            monitor = subprocess.Popen(
                [*MLWATCH, "record", "-o", output, "--", *command],
                start_new_session=True,
                **PIPES,
            )
            stack.enter_context(monitor)
            stack.callback(kill_group, monitor)
            wait_until(output.exists, "the recording")
            return monitor

        yield start


@pytest.mark.parametrize("code", [0, 7])
def test_input_output_and_exit_code_pass_through(record, path, code):
    alone = subprocess.run(JOB, input=b"exit %d\n" % code, capture_output=True)
    monitor = record(JOB)
    output, errors = monitor.communicate(b"exit %d\n" % code)
    assert (monitor.returncode, output) == (code, alone.stdout)
    lines = errors.splitlines(keepends=True)
    assert b"".join(line for line in lines if not line.startswith(b"mlwatch: ")) == alone.stderr
    report = mlwatch_json("report", path)
    assert (report["ended"], report["exit_code"]) == ("exited", code)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_signals_reach_the_job(record, path, number):
    monitor = record(JOB)
    assert monitor.stdout.readline() == b"ready\n"
    monitor.send_signal(signal.SIGUSR1)
    assert monitor.stdout.readline() == b"saved a checkpoint\n"
    monitor.send_signal(number)
    assert monitor.wait() == 128 + number
    assert load(path).report.post_mortem.signal == number


@pytest.mark.framework
def test_a_healthy_job_passes_and_a_leaking_one_trips_the_gate(record, path, tmp_path):
    script, leak = tmp_path / "train.py", tmp_path / "leak.mlwatch"
    lines = script_path("running_loss").read_text().splitlines()
    script.write_text("\n".join(lines))
    # Side by side, as each needs some seconds to be judged.
    leaking, healthy = record([sys.executable, script], leak), record(JOB)
    assert any(b"unreleased-tape" in line for line in leaking.stderr)
    wait_until(lambda: any(finding.source for finding in load(leak).findings), "the line")
    leaking.terminate()
    wait_until(lambda: load(path).report.checked, "a diagnosis")
    healthy.communicate(b"exit 0\n")
    leaking.communicate()
    script.unlink()  # the recording must hold the line itself
    result = mlwatch("report", path, "--fail-on", "warning")
    assert (result.returncode, result.stdout.splitlines()[0]) == (0, "Healthy")
    finding = mlwatch_json("report", leak, "--fail-on", "warning", exits=1)["findings"][0]
    assert (finding["kind"], finding["file"]) == ("unreleased-tape", str(script))
    assert finding["source"].strip() == lines[finding["line"] - 1].strip()


def test_a_command_that_the_probe_cannot_enter_never_passes(path):
    assert mlwatch("record", "-o", path, "--", "sh", "-c", "exit 0").returncode == 0
    result = mlwatch("report", path, "--fail-on", "warning")
    assert result.returncode == 3
    assert "could not inspect the job" in result.stderr
