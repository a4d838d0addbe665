"""The job's processes, as they come and go."""

from __future__ import annotations

import contextlib
import functools
import subprocess
import threading
import time
from collections.abc import Callable

import psutil
from msgspec.structs import replace

from mlwatch.attach import find_process
from mlwatch.diagnosis.leads import Leads
from mlwatch.errors import AttachError
from mlwatch.recording import mask_secrets
from mlwatch.recording.records import End, Launcher, Rank
from mlwatch.sampling.gpu import GpuSampler
from mlwatch.sampling.host import children_interval
from mlwatch.sampling.journal import Journal
from mlwatch.sampling.launchers import Role, command_of, is_launcher, is_python_launcher
from mlwatch.sampling.processes import readable
from mlwatch.sampling.tree import JobTree, Ranks
from mlwatch.session.member import SLOWEST, Member, Sampled

LOOK_S, EAGER_LOOK_S = 2.0, 0.5
LOOK_CPU_SHARE, EAGER_CPU_SHARE = 0.004, 0.03
JOIN_S = 2.0
NO_RANKS = "The launcher has started no rank as yet."
NO_RANKS_HINT = "Try again once the job is running."


def find_root(pid: int) -> psutil.Process:
    """The process for the recording's header. Raises AttachError."""
    with contextlib.suppress(psutil.Error, ValueError, OverflowError):
        process = psutil.Process(pid)
        if is_launcher(command_of(process)) and (ranks := JobTree(process).ranks()):
            (first, role), *others = ranks.items()
            return process if others or role.rank is not None else first
    return find_process(pid)


def job_processes(pid: int) -> list[psutil.Process]:
    """Those that take a probe, in the job that `pid` is part of. Raises AttachError."""
    root = find_root(pid)
    tree = JobTree(root)
    found = list(dict.fromkeys([*([] if tree.root_is_launcher else [root]), *tree.ranks()]))
    if not found:
        raise AttachError(NO_RANKS, hint=NO_RANKS_HINT)
    return found


class Crew:
    def __init__(
        self,
        root: psutil.Process,
        journal: Journal,
        child: subprocess.Popen[bytes] | None,
        investigate: bool,
    ) -> None:
        self.gpus = GpuSampler()
        self.surveyed = threading.Event()  # the ranks have been looked for once
        self._journal, self._child, self._investigate = journal, child, investigate
        self._tree = JobTree(root, _launched_script(child, root))
        self._roles: Ranks = {}
        self._newcomers: set[psutil.Process] | None = None
        self._lock = threading.Lock()
        self._root_end: End | None = None
        self._root: Sampled
        # Replaced, never changed in place, so that any thread may read them.
        self.members: tuple[Member, ...] = ()
        self.departed: tuple[Member, ...] = ()
        self._is_leaving = False
        if self._tree.root_is_launcher:
            journal.add(Launcher(t=0.0))
            self._root = Sampled(root, journal, child)
            self._root.crowd = SLOWEST
        else:
            self._root = Member(root, journal, child, self.gpus, investigate)
            self.members = (self._root,)

    def trainers(self) -> list[Member]:
        """The running ranks in order, or else the job's one process even if it has ended."""
        order = [part.header.pid for part in self._journal.recording.ranks()]
        running = {member.process.pid: member for member in self.members}
        found = [running[pid] for pid in order if pid in running]
        return found or [*self.members, *self.departed][:1]

    def look_for_ranks(self) -> float:
        """Returns the time until the next call."""
        started = time.thread_time()
        try:
            ranks = self._tree.ranks(self._roles)
            fresh = {p: role for p, role in ranks.items() if p not in self._roles}
            # One that has only just appeared may be about to run another program, or to end.
            ripe = fresh.keys() if self._newcomers is None else fresh.keys() & self._newcomers
            self._newcomers = fresh.keys() - ripe
            for process in ripe:
                self._adopt(process, fresh[process])
        finally:
            self.surveyed.set()
        cost = time.thread_time() - started
        if self._newcomers or not self.members:
            return max(EAGER_LOOK_S, cost / EAGER_CPU_SHARE)
        return max(LOOK_S, cost / LOOK_CPU_SHARE if not fresh else 0)

    def _adopt(self, process: psutil.Process, role: Role) -> None:
        is_root = process == self._root.process
        with self._lock, contextlib.suppress(psutil.Error):
            if self._is_leaving:
                return
            rank = Rank(
                t=self._journal.now(),
                cmdline=mask_secrets(readable(command_of(process))),
                process_started_at=process.create_time(),
                rank=role.rank,
                world_size=role.world_size,
                local_world_size=role.local_world_size,
            )
            journal = self._journal if is_root else self._journal.of_member(process.pid)
            journal.add(rank)
            self._roles = self._roles | {process: role}
            if not is_root:
                self.members += (Member(process, journal, None, self.gpus, self._investigate),)

    def sample_workers(self) -> float:
        started, found = time.thread_time(), False
        ranks = {process.pid for process in (*self._roles, *(self._newcomers or ()))}
        for member in self.members if self.surveyed.wait(1) else ():
            found |= member.children.sample(self._tree.workers_of(member.process, ranks))
        return children_interval(time.thread_time() - started, self._journal.now(), found)

    def has_ended(self) -> bool:
        """Also takes leave of each process that has ended."""
        members = self.members
        for member in members:
            member.crowd = member.investigator.crowd = len(members)
        root = [] if self._root_end or self._root in members else [self._root]
        self._see_off([each for each in (*root, *members) if each.has_ended()], lambda _: Leads())
        # A script may run one Python to prepare, and only then start the ranks.
        is_scripted = self._child and self._child.pid != self._root.process.pid
        more_may_come = is_scripted and self._child and self._child.poll() is None
        return bool(self._root_end and not self.members and not more_may_come)

    def leave(self, leads: Callable[[], dict[int, Leads]]) -> None:
        with self._lock:
            self._is_leaving = True
        once = functools.cache(leads)
        root = [] if self._root_end or self._root in self.members else [self._root]
        self._see_off([*root, *self.members], lambda pid: once().get(pid, Leads()))
        if self._root_end and self._roles:
            self._journal.add(self._end_of_job(self._root_end))

    def _see_off(self, leaving: list[Sampled], leads: Callable[[int], Leads]) -> None:
        for each in leaving:
            each.leave(functools.partial(leads, each.process.pid))
        deadline = time.monotonic() + JOIN_S
        for each in leaving:
            end = each.conclude(deadline)
            if each is self._root:
                self._root_end = end
            # The header's end is the whole job's, so it waits for the ranks.
            if each is not self._root or not self._roles:
                each.journal.add(end)
            with self._lock:
                self.departed += tuple(m for m in self.members if m is each)
                self.members = tuple(m for m in self.members if m is not each)

    def _end_of_job(self, root_end: End) -> End:
        """The header's process's, unless ranks outlived it."""
        now, root_is_rank = self._journal.now(), self._root.process in self._roles
        ends = [m.journal.recording.latest(End) for m in self.departed if m is not self._root]
        running = next((end for end in ends if end and end.how == "detached"), None)
        if running and not root_is_rank:
            return replace(running, t=now)
        if root_is_rank or self._tree.root_is_launcher:
            return replace(root_end, t=now)
        return replace(max([root_end, *filter(None, ends)], key=lambda end: end.t), t=now)


def _launched_script(
    child: subprocess.Popen[bytes] | None, root: psutil.Process
) -> psutil.Process | None:
    with contextlib.suppress(psutil.Error):
        if child:
            return root if is_python_launcher(command_of(root)) else psutil.Process(child.pid)
    return None
