import contextlib
import sys

import pytest

from mlwatch.probes.core import budget
from mlwatch.probes.core.outbox import Outbox
from mlwatch.recording import names
from mlwatch.recording.records import Notice
from mlwatch.report import build_report
from mlwatch.views.facts import run_facts
from mlwatch.views.status import status_of
from tests.helpers import wait_until


@pytest.fixture
def spend(monkeypatch):
    """Plays a minute of work that takes that share of a core at the full rate."""
    clock, outbox = {"now": 0.0, "cpu": 0.0}, Outbox()
    monkeypatch.setattr(budget, "monotonic", lambda: clock["now"])
    monkeypatch.setattr(budget, "thread_time", lambda: clock["cpu"])
    account = budget.Budget(outbox)

    def play(share, *, requested=0.0, is_suspect=False):
        for _ in range(60):
            clock["now"] += 1
            clock["cpu"] += share / account.interval_s(budget.ROUTINE, 1) + requested
            account.requested_s += requested
            account.review(clock["now"], is_watched=True, is_suspect=is_suspect, is_focused=False)
        return account.interval_s(budget.ROUTINE, 1), outbox.take()[-1]["points"][-1][2] / 100

    return play


def test_work_that_passes_the_budget_is_slowed_until_it_fits_and_sped_up_again(spend):
    limit = budget.QUIET_SHARE
    assert spend(2 * limit) == pytest.approx((2, limit), rel=0.05)
    assert spend(limit / 2)[0] == 1


def test_it_never_stops_looking_and_then_tells_the_real_cost(spend):
    assert spend(0.03) == pytest.approx((budget.MOST_SLACK, 0.03 / budget.MOST_SLACK))


def test_a_census_is_counted_but_takes_nothing_from_the_samples(spend):
    assert spend(0.001, requested=0.02) == pytest.approx((1, 0.021))


def test_a_suspect_job_gets_a_larger_budget(spend):
    assert spend(3 * budget.QUIET_SHARE, is_suspect=True)[0] == 1


def test_the_cost_is_the_kernels_figure_for_the_probes_thread_and_is_shown(start_job, watch):
    job = start_job("plain_python")
    own = set(job.ask("os.listdir('/proc/self/task')"))
    recording = watch(job).recording
    wait_until(lambda: recording.series(names.PROBE_CPU).last)
    (probe,) = set(job.ask("os.listdir('/proc/self/task')")) - own
    with open(f"/proc/{job.pid}/task/{probe}/schedstat") as counters:
        used_s = int(counters.read().split()[0]) / 1e9
    report = build_report(recording)
    assert 0 < report.probe.cpu_share * budget.PERIOD_S < used_s
    assert f"{report.probe.cpu_share:.2%} of a core" in dict(run_facts(report))["Cost"]
    assert "mlwatch costs it" in status_of(recording).description


@pytest.mark.framework
def test_nested_modules_come_to_run_no_code_of_the_probes(start_job, watch):
    job = start_job("serving", python=sys.executable)
    with contextlib.closing(watch(job)) as session:
        steps = session.recording.series
        wait_until(lambda: job.ask("calls") == 0 and len(steps(names.STEP)) > 20, seconds=30)
        count = len(steps(names.STEP))
        wait_until(
            lambda: job.ask("calls") == 0 and len(steps(names.STEP)) > count + 20, seconds=30
        )
        wait_until(lambda: job.ask("thread") > 0, "a second thread to be allowed for", 30)
        assert not session.recording.records(Notice)
    wait_until(lambda: job.ask("restored"))
