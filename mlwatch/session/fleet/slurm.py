"""Find the machines and processes on which a Slurm job runs."""

from __future__ import annotations

import re
import shutil
import subprocess
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from mlwatch.errors import AttachError
from mlwatch.session.remote import hosts
from mlwatch.session.remote.listing import Lister
from mlwatch.session.remote.ssh import Route

ANSWER_S = 30.0


class SlurmJob(NamedTuple):
    numbers: set[int]  # that its processes may have in SLURM_JOB_ID
    nodes: list[str]


class _Row(NamedTuple):
    """One row of squeue's output.

    There is a row for each task of an array, and for each component of a heterogeneous job.
    """

    number: int
    state: str
    nodes: str
    name: str


def names_a_job(target: hosts.Target) -> bool:
    """Return whether `target` names a Slurm job, rather than a machine called `slurm`.

    A machine of that name that has been reached before keeps the name.
    """
    return bool(target.slurm_part) or (target.host == "slurm" and "slurm" not in hosts.remembered())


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


def _rows_of(name: str) -> list[_Row]:
    lines = _ask("squeue", "--noheader", f"--jobs={name}", "--format=%A %T %N %i").splitlines()
    # A job that has not started has no nodes.
    rows = [_Row(int(w[0]), w[1], w[2], w[-1]) for w in map(str.split, lines) if len(w) > 2]
    return [
        row
        for row in rows
        if name in (str(row.number), row.name, re.split("[_+]", row.name)[0])
        or (name.startswith(row.name.partition("[")[0]) and "_[" in row.name)
    ]


def find_job(name: str) -> SlurmJob:
    """Look up the numbers and nodes of a running Slurm job.

    `name` is as squeue writes it: 36, an array's task 36_1, or a component 36+1.
    """
    rows = _rows_of(name)
    running = [row for row in rows if row.state == "RUNNING"]
    if not running:
        state = rows[0].state.lower() if rows else "not in the queue"
        raise AttachError(f"Slurm job {name} is {state}.", hint="Attach while it is running.")
    tasks = sorted(row.name for row in running if "_" in row.name)
    if len(tasks) > 1:
        raise AttachError(
            f"Slurm job {name} is an array, and {len(tasks)} of its tasks are running.",
            hint=f"Name one of them, as in slurm:{tasks[0]}.",
        )
    nodes = _ask("scontrol", "show", "hostnames", ",".join(row.nodes for row in running)).split()
    # A step that spans the components of a heterogeneous job gives all the first one's number.
    firsts = {int(row.name.partition("+")[0]) for row in running if "+" in row.name}
    numbers = {row.number for row in running} | firsts
    return SlurmJob(numbers, [hosts.check_host(node) for node in dict.fromkeys(nodes)])


def process_on(route: Route, job: SlurmJob, terminal: Callable[[str], None] | None) -> int | None:
    """Return the PID of the job's largest trainer on one machine.

    The other ranks there are found from that process.
    """
    with closing(Lister(route, terminal)) as lister:
        return next((each.pid for each in lister.jobs() if each.slurm_job in job.numbers), None)
