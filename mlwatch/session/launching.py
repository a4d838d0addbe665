"""Start a job with the probe inside, and without changing how it runs."""

from __future__ import annotations

import contextlib
import os
import subprocess
import time

import psutil

from mlwatch import probes
from mlwatch.attach.link import dial
from mlwatch.errors import InputError
from mlwatch.sampling.launchers import command_of, is_python_launcher

FIND_PROBE_S = 5.0


def start(command: list[str]) -> subprocess.Popen[bytes]:
    startup = os.path.join(os.path.dirname(probes.__file__), "startup")
    earlier = [os.environ["PYTHONPATH"]] if "PYTHONPATH" in os.environ else []
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([startup, *earlier]),
        "MLWATCH_LAUNCHER": str(os.getpid()),
    }
    try:
        # Descriptors that the job's caller left open for it stay open, as under a shell.
        return subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        raise InputError(
            f"Cannot start {command[0]}: {error.strerror}.",
            hint="Check the command. For a script, name its interpreter first: -- python train.py",
        ) from error


def find_job(child: subprocess.Popen[bytes]) -> psutil.Process:
    """The launched process or, where that is a shell script, the first Python that it starts."""
    launched = psutil.Process(child.pid)
    deadline = time.monotonic() + FIND_PROBE_S
    with contextlib.suppress(psutil.Error):
        while launched.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
            for process in (launched, *launched.children(recursive=True)):
                if is_python_launcher(command_of(process)):
                    return process
                if connection := dial(process):
                    connection.close()
                    return process
            time.sleep(0.01)
    return launched
