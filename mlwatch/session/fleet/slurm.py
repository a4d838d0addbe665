"""Where the ranks of a Slurm job run."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Callable
from contextlib import closing

from mlwatch.errors import AttachError
from mlwatch.session.remote import hosts
from mlwatch.session.remote.listing import Lister
from mlwatch.session.remote.ssh import Route

ANSWER_S = 30.0


def names_a_job(host: str | None) -> bool:
    """A machine may be called `slurm` too. One that has been reached before keeps its name."""
    return host == "slurm" and host not in hosts.remembered()


def _ask(*command: str) -> str:
    if not shutil.which(command[0]):
        raise AttachError(
            f"There is no {command[0]} on this machine.",
            hint="Run this on a login node, or name each machine: gpu1:4242 gpu2:977. "
            "For a machine that is called slurm, write ssh://slurm:PID.",
        )
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=ANSWER_S)
    except subprocess.TimeoutExpired:
        raise AttachError("Slurm does not answer.", hint="Try `squeue` yourself.") from None
    if done.returncode:
        raise AttachError(f"Slurm says: {done.stderr.strip()}", hint="See `squeue --me`.")
    return done.stdout


def nodes_of(job: int) -> list[str]:
    rows = _ask("squeue", "--noheader", f"--jobs={job}", "--format=%A %T %N").splitlines()
    # An array's own number lists all of its tasks.
    row = next((words for words in map(str.split, rows) if words[:1] == [str(job)]), [])
    if row[1:2] != ["RUNNING"] or len(row) < 3:
        state = row[1].lower() if row[1:] else "not in the queue"
        raise AttachError(f"Slurm job {job} is {state}.", hint="Attach while it is running.")
    return [
        hosts.check_host(name) for name in _ask("scontrol", "show", "hostnames", row[2]).split()
    ]


def process_on(route: Route, job: int, terminal: Callable[[str], None] | None) -> int | None:
    """The largest of the job's trainers there. Its other ranks are found from it."""
    with closing(Lister(route, terminal)) as lister:
        return next((each.pid for each in lister.jobs() if each.slurm_job == job), None)
