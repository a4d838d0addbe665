"""Jobs of several processes."""

import contextlib
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from mlwatch.attach import link
from tests.helpers import Job

TORCHRUN = Path(sys.executable).with_name("torchrun")
TWO_RANKS = f"exec {TORCHRUN} --standalone --nproc-per-node 2"
LIGHT_RANK = f'MASTER_PORT=1 WORLD_SIZE=2 {sys.executable} "$@"'
LIGHT_RANKS = f"RANK=0 {LIGHT_RANK} &\nRANK=1 {LIGHT_RANK} &\nwait"
UNSHARE = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
needs_namespaces = pytest.mark.skipif(
    not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"]).returncode != 0,
    reason="this system does not let unshare make namespaces",
)


def shell_script(folder, text):
    path = folder / "launch.sh"
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def end_family(pid):
    """torchrun puts each rank in a session of its own, beyond a signal to the group."""
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.kill()


@contextlib.contextmanager
def launched(folder, text, script, *args, ready=1):
    """Runs `text` as a shell script, whose arguments are the job's script and `args`."""
    job = Job(script, *args, python=shell_script(folder, text))
    try:
        job.wait_for("ready", ready)
        yield job
    finally:
        end_family(job.pid)
        job.kill()


def torchrun(folder, *args):
    return launched(folder, f'{TWO_RANKS} "$@"', "ddp_training", *args)


def light_pids(job):
    """By the rank that each process of light_rank.py has said it is."""
    return {rank: int(pid) for rank, pid in map(str.split, job.wait_for("ready"))}


def has_probe(pid):
    return link.has_probe(psutil.Process(pid))
