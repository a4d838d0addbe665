"""Start a job with the probe inside, and without changing how it runs."""

from __future__ import annotations

import contextlib
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass

import psutil

from mlwatch import probes
from mlwatch.attach.link import has_probe
from mlwatch.errors import InputError
from mlwatch.recording.commands import is_python_launcher
from mlwatch.system.launchers import command_of
from mlwatch.system.procfs import is_python

FIND_PROBE_S = 5.0
# Time for a wrapper, such as env or pyenv's shim, to turn into Python.
EXEC_S = 1.0


@dataclass(frozen=True)
class Launch:
    """A script is any command that is not itself Python."""

    child: subprocess.Popen[bytes]
    process: psutil.Process
    is_script: bool
    ticket: str

    def withdraw_ticket(self) -> None:
        _remove(self.ticket)


def _make_ticket() -> str:
    """A file. The first Python to delete it waits for the monitor, and later ones lose no time."""
    with contextlib.suppress(OSError):
        descriptor, path = tempfile.mkstemp(prefix="mlwatch-ticket-")
        os.close(descriptor)
        return path
    return ""


def _remove(ticket: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(ticket)


def start(command: list[str]) -> Launch:
    startup = os.path.join(os.path.dirname(probes.__file__), "startup")
    earlier = [os.environ["PYTHONPATH"]] if "PYTHONPATH" in os.environ else []
    ticket = _make_ticket()
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([startup, *earlier]),
        "MLWATCH_TICKET": ticket,
    }
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(_remove, ticket)
        try:
            # Descriptors that the job's caller left open for it stay open, as under a shell.
            child = subprocess.Popen(command, env=environment, close_fds=False)
        except OSError as error:
            raise InputError(
                f"Cannot start {command[0]}: {error.strerror}.",
                hint="Check the command. For a script, name its interpreter first: "
                "-- python train.py",
            ) from error
        process = psutil.Process(child.pid)
        launch = Launch(child, process, _is_script(process, ticket), ticket)
        on_failure.pop_all()
    return launch


def _is_script(launched: psutil.Process, ticket: str) -> bool:
    """Waits until that shows, and until a Python's own probe listens or is known not to come."""
    started = time.monotonic()
    with contextlib.suppress(psutil.Error):
        while launched.status() != psutil.STATUS_ZOMBIE:
            is_taken = bool(ticket) and not os.path.exists(ticket)
            if has_probe(launched):
                return False
            if is_python_launcher(command_of(launched)):
                return False
            if any(map(has_probe, launched.children(recursive=True))):
                return True
            is_itself_python = bool(is_python(launched))
            patience_s = FIND_PROBE_S if is_itself_python else EXEC_S
            if is_taken or time.monotonic() - started > patience_s:
                return not is_itself_python
            time.sleep(0.01)
    return False
