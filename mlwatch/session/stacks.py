"""Read the stacks of a job on this machine once, with no session and no recording.

Starting is most of the time that `mlwatch stacks` takes, so nothing here may import NumPy.
"""

from __future__ import annotations

import contextlib
import threading
import time

import msgspec
import psutil
from msgspec.structs import replace

from mlwatch.attach import LinkClosed, ProbeError, connect
from mlwatch.errors import AttachError
from mlwatch.probes.wire import Message
from mlwatch.recording.records import Stacks
from mlwatch.recording.secrets import Masker
from mlwatch.repair.together import on_each
from mlwatch.session.finding import NO_RANKS, NO_RANKS_HINT, RANKS_WAIT_S, find_root
from mlwatch.system.cpu import stacks_from_outside
from mlwatch.system.launchers import environment_of, role_in
from mlwatch.system.tree import FRESH_S, JobTree, Ranks
from mlwatch.views.stacks import ProcessStacks, moment_of

ANSWER_S = 2.0
MOST_WORKERS = 64
NO_ANSWER = (LinkClosed, ProbeError, TimeoutError)


def stacks_of_job(pid: int) -> tuple[list[ProcessStacks], AttachError | None]:
    """Return the stacks of every rank and worker, and the error if a rank could not be probed.

    Secrets in the stacks are masked. Raises AttachError if there is no such job.
    """
    tree = JobTree(find_root(pid))
    ranks, stop = _wait_for_ranks(tree), threading.Event()
    processes, masker = list(ranks) or [tree.root], Masker()
    pids = {each.pid for each in processes}
    failures: dict[psutil.Process, AttachError] = {}

    def read(process: psutil.Process) -> list[ProcessStacks]:
        stacks, rank, found = None, None, []
        try:
            stacks, rank = _ask(process, "asked", stop)
        except AttachError as error:
            failures[process] = error
        if rank is None:
            rank = (ranks.get(process) or role_in(environment_of(process))).rank
        with contextlib.suppress(psutil.Error):  # it has just ended
            stacks = stacks or stacks_from_outside(process, "asked", 0.0)
            found.append(ProcessStacks(process.pid, "rank" if ranks else "main", rank, stacks))
        for worker in tree.workers_of(process, pids)[:MOST_WORKERS]:
            with contextlib.suppress(psutil.Error):
                stacks = stacks_of_worker(process, worker, "asked", stop)
                found.append(ProcessStacks(worker.pid, "worker", rank, stacks))
        return [each._replace(stacks=masker.record(each.stacks)) for each in found]

    try:
        taken = [each for found in on_each(processes, read).values() for each in found]
    finally:
        stop.set()  # after Ctrl-C, no thread may go on waiting for a probe
    error = next((failures[each] for each in processes if each in failures), None)
    return moment_of(taken).processes if taken else [], error


def stacks_of_worker(
    parent: psutil.Process,
    worker: psutil.Process,
    why: str,
    stop: threading.Event,
    may_probe: bool = True,
) -> Stacks:
    """Return a worker's stacks.

    Only a worker that runs its parent's Python gets a probe. Raises psutil.Error.
    """
    stacks = None
    with contextlib.suppress(AttachError, psutil.AccessDenied):
        if may_probe and not stop.is_set() and worker.exe() == parent.exe():
            stacks, _ = _ask(worker, why, stop)
    return replace(stacks or stacks_from_outside(worker, why, 0.0), worker=worker.pid)


def _wait_for_ranks(tree: JobTree) -> Ranks:
    deadline = time.monotonic() + RANKS_WAIT_S
    while not (ranks := tree.ranks()) and tree.root_is_launcher:
        if time.monotonic() > deadline or not tree.root.is_running():
            raise AttachError(NO_RANKS, hint=NO_RANKS_HINT)
        time.sleep(FRESH_S)
    return ranks


def _ask(
    process: psutil.Process, why: str, stop: threading.Event
) -> tuple[Stacks | None, int | None]:
    """Return a process's stacks and rank from its probe, or Nones if that does not answer.

    Raises AttachError.
    """
    messages: list[Message] = []
    with (
        contextlib.closing(connect(process, stop=stop)) as link,
        contextlib.suppress(*NO_ANSWER, msgspec.ValidationError),
    ):
        link.on_message = messages.append
        link.send("watch", passive=True)
        reply = link.ask("stacks", ANSWER_S, why=why)
        if sent := [each for each in messages if each["type"] == "Stacks"]:
            stacks = msgspec.convert(sent[-1] | {"t": 0.0, "worker": None}, Stacks)
            return stacks, msgspec.convert(reply.get("rank"), int | None)
    return None, None
