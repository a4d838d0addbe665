"""Time that is lost to the collector or to a lack of cores, and the two remedies for it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from mlwatch.recording import names
from mlwatch.recording.records import Alarm, RemedyEvent
from mlwatch.remedies import Options
from tests.helpers import is_of_neighbours, line_of, wait_for_alarms, wait_until

CPU_GROUPS = Path("/sys/fs/cgroup/cpu")
pytestmark = pytest.mark.framework


def pin(job, core):
    for thread in os.listdir(f"/proc/{job.pid}/task"):
        os.sched_setaffinity(int(thread), {core})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "kind", "remedy", "figure"),
    [
        ("many_objects", "gc-pauses", "freeze-gc", "wait"),
        ("many_threads", "cpu-contention", "fit-threads", "threads"),
    ],
)
def test_the_cause_is_named_repaired_and_undone(start_job, watch, case, kind, remedy, figure):
    job = start_job("slow_torch", case)
    session, own = watch(job), job.ask("state")[figure]
    (alarm,) = wait_for_alarms(session, [(kind, line_of("slow_torch", f"  # {case}"))])
    assert alarm.remedy == remedy
    event = session.apply(remedy, Options())
    assert (event.state, "the mean step went from" in event.detail) == ("applied", True)
    wait_until(lambda: job.ask("state")[figure] != own)
    assert session.undo(remedy).state == "undone"
    wait_until(lambda: job.ask("state")[figure] == own)


@pytest.mark.slow
def test_collections_that_the_job_asks_for_get_their_own_advice_and_no_remedy(start_job, watch):
    session = watch(start_job("slow_torch", "asked_collections"))
    wait_for_alarms(session, [("gc-pauses", line_of("slow_torch", "  # asked_collections"))])
    (alarm,) = wait_until(lambda: [f for f in session.diagnosis.findings if "less often" in f.fix])
    assert alarm.remedy is None


@pytest.mark.slow
def test_a_remedy_that_cannot_help_is_refused_or_takes_itself_back(start_job, watch):
    job = start_job("slow_torch", "steady")
    session = watch(job)
    own = job.ask("state")
    assert "no more threads than" in session.apply("fit-threads", Options()).detail
    session.apply("freeze-gc", Options())
    wait_until(lambda: session.recording.latest(RemedyEvent).state == "failed")
    assert "mlwatch undid it" in session.recording.latest(RemedyEvent).detail
    assert (job.ask("state"), session.in_force) == (own, {})


@pytest.mark.slow
def test_a_job_that_others_slow_down_is_told_so_and_not_blamed(start_job, watch):
    job, core = start_job("slow_torch", "under_a_quota"), max(os.sched_getaffinity(0))
    pin(job, core)
    session = watch(job)
    wait_until(lambda: session.diagnosis.state == "healthy")
    # The kernel shares a core among sessions first.
    spin = [sys.executable, "-c", "while True: pass"]
    spinners = [subprocess.Popen(spin, start_new_session=True) for _ in range(4)]
    try:
        for each in spinners:
            os.sched_setaffinity(each.pid, {core})
        (alarm,) = wait_until(lambda: [f for f in session.diagnosis.findings if f.is_alarm])
        wait_until(lambda: session.recording.records(Alarm))
    finally:
        for each in spinners:
            each.kill()
            each.wait()
    assert ("other processes" in alarm.summary, alarm.line, alarm.remedy) == (True, None, None)
    assert is_of_neighbours(alarm, session.recording)
    assert {each.kind for each in session.recording.records(Alarm)} == {"cpu-contention"}


@pytest.mark.slow
@pytest.mark.skipif(not os.access(CPU_GROUPS, os.W_OK), reason="needs a writable cgroup v1")
def test_a_real_quota_is_named(start_job, watch):
    job, group = start_job("slow_torch", "under_a_quota"), CPU_GROUPS / f"mlwatch-{os.getpid()}"
    group.mkdir()
    try:
        (group / "cpu.cfs_quota_us").write_text("30000")
        (group / "cgroup.procs").write_text(str(job.pid))
        session = watch(job)
        (alarm,) = wait_for_alarms(session, [("cpu-contention", None)])
        assert "quota of 0.3 cores" in alarm.summary
        assert session.recording.series(names.CPU_THROTTLED).quantile(0.5) > 80
    finally:
        job.kill()
        wait_until(lambda: not (group / "cgroup.procs").read_text())
        group.rmdir()
