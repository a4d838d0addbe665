"""Find a job's processes from the PID that the user names."""

from __future__ import annotations

import contextlib

import psutil

from mlwatch.attach import find_process
from mlwatch.errors import AttachError
from mlwatch.system.launchers import command_of, is_launcher
from mlwatch.system.tree import JobTree

RANKS_WAIT_S = 30.0  # for a launcher to start its first rank
NO_RANKS = "The launcher is running no Python process at the moment."
NO_RANKS_HINT = "Try again once the job is running."


def find_root(pid: int) -> psutil.Process:
    """Return the process that the recording's header describes. Raises AttachError."""
    with contextlib.suppress(psutil.Error, ValueError, OverflowError):
        process = psutil.Process(pid)
        if is_launcher(command_of(process)) and (ranks := JobTree(process).ranks()):
            (first, role), *others = ranks.items()
            return process if others or role.rank is not None else first
    return find_process(pid)


def processes_to_probe(pid: int) -> list[psutil.Process]:
    """Return the processes that get a probe in the job that `pid` is part of.

    Raises AttachError.
    """
    root = find_root(pid)
    tree = JobTree(root)
    found = list(dict.fromkeys([*([] if tree.root_is_launcher else [root]), *tree.ranks()]))
    if not found:
        raise AttachError(NO_RANKS, hint=NO_RANKS_HINT)
    return found
