"""The commands that take a host, and each way in which they fail."""

import os
import pty
import select
import shlex
import subprocess
import sys

import pytest

from mlwatch import __version__
from mlwatch.errors import AttachError
from mlwatch.recording import library, names, open_recording
from mlwatch.recording.records import End
from tests.helpers import MLWATCH, mlwatch, mlwatch_json, wait_until
from tests.remote.ssh_server import MLWATCH_THERE

THERE = ("--remote-command", MLWATCH_THERE)


def changed_mlwatch(change):
    code = f"import mlwatch; {change}; from mlwatch.cli import main; raise SystemExit(main())"
    return shlex.join([sys.executable, "-c", code])


@pytest.mark.framework
def test_ps_record_and_apply_work_and_the_command_is_remembered(server, start_job, tmp_path):
    job, path = start_job("running_loss"), tmp_path / "run.mlwatch"
    chatty = f"echo Welcome to gpu1; printf 'no newline'; {MLWATCH_THERE}"
    jobs = mlwatch_json("ps", "gpu1", "--remote-command", chatty)
    assert [each["script"] for each in jobs if each["pid"] == job.pid] == ["running_loss.py"]
    done = mlwatch(
        "record", "--pid", f"gpu1:{job.pid}", "--require-probe", "--duration", 3, "-o", path
    )
    assert done.returncode == 0, done.stderr
    report = mlwatch_json("report", path)
    assert (report["machine"]["host"], report["ended"]) == ("gpu1", "detached")
    assert report["steps"]["count"] > 0 and "torch" in report["process"]["frameworks"]
    assert mlwatch_json("apply", f"gpu1:{job.pid}", "trim")["state"] == "applied"
    assert mlwatch_json("apply", job.pid, "trim", "--undo")["state"] == "undone"


def test_mlwatch_is_found_where_pipx_puts_it(server):
    (folder := server.home / ".local" / "bin").mkdir(parents=True)
    (folder / "mlwatch").write_text(f'#!/bin/sh\nexec {MLWATCH_THERE} "$@"\n')
    (folder / "mlwatch").chmod(0o755)
    assert isinstance(mlwatch_json("ps", "gpu1"), list)


@pytest.mark.parametrize(
    ("host", "command", "words"),
    [
        ("gpu1", "~/no/mlwatch", ["not found on gpu1", "--remote-command"]),
        ("gpu1", "exit 3;", ["ended with code 3"]),
        ("gpu1", "yes", ["not from mlwatch"]),
        (
            "gpu1",
            changed_mlwatch("import mlwatch.cli.commands as c; c.COMMAND_MODULES = ('ps',)"),
            ["an older version", "same version"],
        ),
        (
            "gpu1",
            "echo mlwatch-serve 99 7.0; cat #",
            ["is version 7.0", __version__, "same version"],
        ),
        ("gpu1", MLWATCH_THERE, ["On gpu1:", "no such process"]),
        ("closed", MLWATCH_THERE, ["Cannot reach closed", "Connection refused"]),
        ("unknown", MLWATCH_THERE, ["key is not known", "`ssh unknown`"]),
        ("changed", MLWATCH_THERE, ["key has changed"]),
        ("locked", MLWATCH_THERE, ["refused the login", "ssh-add"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_a_failure_names_its_cause_and_leaves_the_output_alone(
    server, tmp_path, host, command, words
):
    (path := tmp_path / "run.mlwatch").write_text("precious")
    target = ("--pid", f"{host}:{2**22 + 1}", "--remote-command", command)
    done = mlwatch("record", *target, "-o", path, "--overwrite", stdin=subprocess.DEVNULL)
    assert (done.returncode, path.read_text()) == (3, "precious"), done.stderr
    assert all(word in done.stderr for word in words), done.stderr


@pytest.mark.parametrize("target", ["-oProxyCommand=x:1", "me@-x:1", "a b:1", "a;b:1", ":1", "a:"])
def test_what_is_no_host_never_reaches_ssh(target, tmp_path, monkeypatch):
    monkeypatch.setenv("MLWATCH_SSH", f"sh -c 'touch {tmp_path}/ran'")
    done = mlwatch("attach", "--", target)
    assert done.returncode == 2
    assert "is not a host" in done.stderr or "names no process" in done.stderr
    assert not (tmp_path / "ran").exists()


def test_a_missing_ssh_is_named(monkeypatch):
    monkeypatch.setenv("MLWATCH_SSH", "no-such-ssh")
    done = mlwatch("ps", "gpu1")
    assert (done.returncode, "Install the OpenSSH client" in done.stderr) == (3, True)


def test_a_server_of_another_version_is_refused_with_the_upgrade_step(job, attach):
    with pytest.raises(AttachError, match=r"on gpu1 is version 0\.0\.7") as refusal:
        attach(job.pid, command=changed_mlwatch("mlwatch.__version__ = '0.0.7'"))
    assert "pip install ." in refusal.value.hint


def test_the_server_needs_no_qt(job, attach):
    session = attach(job.pid, command=changed_mlwatch("import sys; sys.modules['PySide6'] = None"))
    assert session.wait_for_probe() is None
    wait_until(lambda: len(session.recording.series(names.STEP)), "steps")


def test_in_a_terminal_ssh_can_ask_and_ctrl_c_leaves_cleanly(server, job):
    ours, theirs = pty.openpty()
    screen = bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 65536))
        return text in screen

    login = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    command = [sys.executable, "-c", login, *MLWATCH, "attach", f"unknown:{job.pid}", *THERE]
    xterm = os.environ | {"TERM": "xterm"}
    with subprocess.Popen([*command, "--terminal"], stdin=theirs, env=xterm) as cli:
        try:
            wait_until(lambda: shows(b"continue connecting"), "the question about the host key")
            os.write(ours, b"yes\n")
            wait_until(lambda: shows(b"steps/s") and shows(b"on unknown"), "the live view")
            os.write(ours, b"\x03")
            wait_until(lambda: shows(b"Recorded to"), "the last words")
            assert cli.wait(60) == 0
        finally:
            cli.kill()
            os.close(ours)
            os.close(theirs)
    assert open_recording(library.recordings()[0]).latest(End).how == "detached"
    wait_until(lambda: not server.monitors(), "the server's mlwatch to end", 20)
