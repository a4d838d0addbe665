"""Track the job's processes as they start and end."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections.abc import Callable

import psutil
from msgspec.structs import replace

from mlwatch.diagnosis.leads import Leads
from mlwatch.diagnosis.postmortem import has_failed
from mlwatch.recording import mask_secrets
from mlwatch.recording.journal import Journal
from mlwatch.recording.records import End, Launcher, Program, Rank
from mlwatch.repair.together import on_each
from mlwatch.session.local.launching import Launch
from mlwatch.session.local.process import ProbedProcess, WatchedProcess
from mlwatch.session.local.programs import Programs
from mlwatch.session.options import WatchOptions
from mlwatch.session.sampling import SamplingPolicy
from mlwatch.system.gpu import GpuSampler
from mlwatch.system.host import children_interval
from mlwatch.system.launchers import Role, command_of
from mlwatch.system.processes import readable
from mlwatch.system.tree import JobTree, Ranks

LOOK_S, EAGER_LOOK_S, TICK_S = 2.0, 0.4, 0.25
LOOK_CPU_SHARE, EAGER_CPU_SHARE = 0.004, 0.03
JOIN_S = 2.0


class JobProcesses:
    def __init__(
        self,
        root: psutil.Process,
        journal: Journal,
        launch: Launch | None,
        options: WatchOptions,
        sampling: SamplingPolicy,
    ) -> None:
        self.gpus = GpuSampler()
        self.surveyed = threading.Event()  # the job's processes have been looked for once
        self._journal, self._options, self._sampling = journal, options, sampling
        self._child = child = launch.child if launch else None
        self._is_script = bool(launch and launch.is_script)
        self._tree = JobTree(root, launched=launch is not None, is_script=self._is_script)
        self._roles: Ranks = {}
        self._programs = Programs()
        self._newcomers: set[psutil.Process] | None = None
        self._look_at = 0.0
        # Held while a process joins or leaves.
        self._lock = threading.Lock()
        self._root_end: End | None = None
        self._root: WatchedProcess
        # Replaced, never changed in place, so that any thread may read them.
        self.running: tuple[ProbedProcess, ...] = ()
        self.finished: tuple[ProbedProcess, ...] = ()
        self._is_leaving = False
        if self._tree.root_is_launcher:
            journal.add(Launcher(t=0.0))
            self._root = WatchedProcess(root, journal, child, sampling)
        else:
            self._root = self._probed(root, journal)
            self.running = (self._root,)

    def groups(self) -> list[list[ProbedProcess]]:
        """Return the groups that take a remedy together: the running ranks, and each program alone.

        The ranks are in order.
        """
        recording = self._journal.recording
        running = {probed.recording: probed for probed in self.running}
        ranks = [running[each] for each in recording.ranks() if each in running]
        groups = [[running[each]] for each in recording.programs() if each in running]
        groups.sort(key=lambda group: group[0].recording is not recording.main)
        if ranks or self._is_script:
            return [ranks, *groups] if ranks else groups
        # The job's one process, even if it has ended.
        return [[probed] for probed in [*self.running, *self.finished][:1]]

    def look_around(self) -> float:
        """Start watching any new processes, and return the seconds until the next call."""
        if time.monotonic() >= self._look_at:
            try:
                self._look_at = time.monotonic() + self._look()
            finally:
                self.surveyed.set()
        return TICK_S

    def _look(self) -> float:
        started = time.thread_time()
        ranks = self._tree.ranks(self._roles)
        fresh = {p: role for p, role in ranks.items() if p not in self._roles}
        # One that has only just appeared may be about to run another program, or to end.
        settled = fresh.keys() if self._newcomers is None else fresh.keys() & self._newcomers
        self._newcomers = fresh.keys() - settled
        for process in settled:
            self._adopt(process, fresh[process])
        programs = (process for process in self._tree.programs() if process not in ranks)
        for process, has_probe in self._programs.take_due(programs).items():
            # If its probe is gone a moment later, it is exiting, and must be left alone.
            self._adopt(process, None, may_plant=not has_probe)
        cost = time.thread_time() - started
        if self._newcomers or self._programs.waiting or not self.running:
            return max(EAGER_LOOK_S, cost / EAGER_CPU_SHARE)
        return max(LOOK_S, cost / LOOK_CPU_SHARE if not fresh else 0)

    def _adopt(self, process: psutil.Process, role: Role | None, may_plant: bool = True) -> None:
        """Start watching a process, as a rank or, if it has no role, as a program.

        A program may later turn out to be a rank.
        """
        is_root = process == self._root.process
        with self._lock, contextlib.suppress(psutil.Error):
            if self._is_leaving or (is_root and self._root.is_over):
                return
            journal = self._journal if is_root else self._journal.of_process(process.pid)
            journal.add(_introduction(process, role, journal.now()))
            if role:
                self._roles = self._roles | {process: role}
            if any(probed.process == process for probed in (*self.running, *self.finished)):
                return
            probed = self._probed(process, journal, may_plant)
            self.running += (probed,)
            if is_root:  # the script has ended in `exec python`
                self._root.stop(Leads)
                self._root.wait_for_end(time.monotonic() + JOIN_S)
                self._root = probed

    def _workers_of(self, process: psutil.Process) -> list[psutil.Process]:
        ranks = {each.pid for each in (*self._roles, *(self._newcomers or ()), *self.running)}
        return self._tree.workers_of(process, ranks)

    def _probed(
        self, process: psutil.Process, journal: Journal, may_plant: bool = True
    ) -> ProbedProcess:
        probed = ProbedProcess(
            process, journal, self._child, self.gpus, self._options, self._sampling, may_plant
        )
        probed.stacks.find_workers = functools.partial(self._workers_of, process)
        return probed

    def sample_workers(self) -> float:
        started, found = time.thread_time(), False
        for probed in self.running if self.surveyed.wait(1) else ():
            found |= probed.children.sample(self._workers_of(probed.process))
        return children_interval(time.thread_time() - started, self._journal.now(), found)

    def has_ended(self) -> bool:
        """Return whether the job has ended. Also stop watching each process that has ended."""
        with self._lock:
            running = self.running
            root = [] if self._root_end or self._root in running else [self._root]
            ended = [each for each in (*root, *running) if each.has_ended()]
        for probed in running:
            probed.stacks.is_one_of_several = len(running) > 1
        if ended:
            self._stop_watching(ended, lambda _: Leads())
            if any(has_failed(each.recording.latest(End)) for each in ended):
                self._take_stacks_at_failure()
            self._look_at = 0.0  # a script goes on to its next program
        # What a script leaves running in the background, such as a server, is not waited for.
        return bool(self._root_end and all(p.recording.is_program for p in self.running))

    def _take_stacks_at_failure(self) -> None:
        """Take the stacks of all ranks at once, so that they show about the same instant."""
        ranks = [probed for probed in self.running if not probed.recording.is_program]
        on_each(ranks, lambda probed: probed.stacks.take("failure"))

    def leave(self, leads: Callable[[], dict[int, Leads]]) -> None:
        with self._lock:
            self._is_leaving = True
        self.has_ended()  # a job that has just died must not be recorded as left running
        once = functools.cache(leads)
        root = [] if self._root_end or self._root in self.running else [self._root]
        self._stop_watching([*root, *self.running], lambda pid: once().get(pid, Leads()))
        if self._root_end and self._roles:
            self._journal.add(self._end_of_job(self._root_end))

    def _stop_watching(self, leaving: list[WatchedProcess], leads: Callable[[int], Leads]) -> None:
        for each in leaving:
            each.stop(functools.partial(leads, each.pid))
        deadline = time.monotonic() + JOIN_S
        for each in leaving:
            end = each.wait_for_end(deadline)
            if each is self._root:
                self._root_end = end
            # The header's end is the whole job's, so it waits for the ranks.
            if each is not self._root or not self._roles:
                each.journal.add(end)
            with self._lock:
                self.finished += tuple(p for p in self.running if p is each)
                self.running = tuple(p for p in self.running if p is not each)

    def _end_of_job(self, root_end: End) -> End:
        """Return the end of the named or launched process, unless ranks outlived it."""
        now, root_is_rank = self._journal.now(), self._root.process in self._roles
        others = (p.recording for p in self.finished if p is not self._root)
        ends = [each.latest(End) for each in others if not each.is_program]
        running = next((end for end in ends if end and end.how == "detached"), None)
        if running and not root_is_rank:
            return replace(running, t=now)
        if root_is_rank or self._tree.root_is_launcher:
            return replace(root_end, t=now)
        return replace(max([root_end, *filter(None, ends)], key=lambda end: end.t), t=now)


def _introduction(process: psutil.Process, role: Role | None, t: float) -> Rank | Program:
    cmdline, started_at = mask_secrets(readable(command_of(process))), process.create_time()
    if role is None:
        return Program(t=t, cmdline=cmdline, process_started_at=started_at)
    return Rank(
        t=t,
        cmdline=cmdline,
        process_started_at=started_at,
        rank=role.rank,
        world_size=role.world_size,
        local_world_size=role.local_world_size,
    )
