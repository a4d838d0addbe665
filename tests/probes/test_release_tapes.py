import os
import tempfile

import psutil
import pytest

from mlwatch.recording import names
from mlwatch.recording.records import RemedyEvent
from mlwatch.remedies import Options
from tests.helpers import wait_until

pytestmark = pytest.mark.framework

MIB = 2**20
SAVED_PER_STEP = MIB // 2


def release(session, **options):
    event = session.apply("release-tapes", Options(**options))
    assert event.state == "applied", event.detail
    return event


def why_it_stopped(session):
    events = session.recording.records
    return wait_until(lambda: [e for e in events(RemedyEvent) if e.state == "failed"])[0].detail


def test_a_long_graph_moves_to_disk_and_its_late_gradient_is_exact(start_job, watch):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        job = start_job("kept_graphs", "live", 400, env=os.environ | {"TMPDIR": folder})
        before = psutil.Process(job.pid).memory_info().rss
        assert folder in release(watch(job), target="total").detail
        wait_until(lambda: job.ask("spilled()") > 400 * SAVED_PER_STEP, "the backlog to move")
        wait_until(lambda: psutil.Process(job.pid).memory_info().rss < before - 100 * MIB, "RSS")
        assert not [name for name in os.listdir(folder) if "mlwatch" in name]
        assert job.ask("[gradient_is_exact(), restart()]") == [True, None]
        wait_until(lambda: job.ask("spilled()") < 100 * SAVED_PER_STEP, "the disk to be freed", 10)


def test_a_used_up_budget_stops_the_remedy_and_loses_nothing(start_job, watch):
    job = start_job("kept_graphs", "live", 0)
    session = watch(job)
    session.apply("release-tapes", Options(target="total", budget=40 * MIB))
    assert "budget of 40 MiB is used up" in why_it_stopped(session)
    assert 0 < job.ask("spilled()") <= 40 * MIB
    assert job.ask("gradient_is_exact()")


def test_a_write_that_fails_stops_the_remedy_and_loses_nothing(start_job, watch):
    job = start_job("kept_graphs", "live", 0)
    session = watch(job)
    release(session, target="total")
    job.ask("limit_files(spilled() + 2**20 + 1000)")
    assert "Cannot write to" in why_it_stopped(session)
    assert not session.in_force
    assert job.ask("gradient_is_exact()")


def test_a_graph_that_backward_has_used_up_is_dropped_and_still_raises(start_job, watch):
    job = start_job("kept_graphs", "spent", 2000)
    assert "used up" in release(watch(job), target="total").detail
    wait_until(lambda: job.ask("nodes()") < 10, "the graph to go", 30)
    assert "grad_fn=<AddBackward0>" in job.ask("repr(total)")
    assert "a second time" in job.ask("late_error()")


def test_force_drops_a_graph_for_good(start_job, watch):
    job = start_job("kept_graphs", "live", 20)
    assert "Permanently" in release(watch(job), target="total", force=True).detail
    assert job.ask("[nodes() < 10, spilled()]") == [True, 0]


@pytest.fixture
def reused_tapes(tmp_path):
    script = tmp_path / "reused_tapes.py"
    script.write_text(
        "import select, sys\n"
        "import tensorflow as tf\n"
        "weight, log = tf.Variable(2.0), []\n"
        "print('ready', flush=True)\n"
        "while not select.select([sys.stdin], [], [], 0.02)[0]:\n"
        "    with tf.GradientTape(persistent=True) as tape:\n"
        "        square = weight * weight\n"
        "    tape.gradient(square, weight)\n"
        "    log.append((tape, square))\n"
        "with log[0][0] as again:\n"
        "    loss = log[0][1] + weight\n"
        "print(again.gradient(loss, weight))\n"
    )
    return script


def test_a_tape_that_is_used_again_is_refused_and_raises_if_forced(start_job, watch, reused_tapes):
    job = start_job(reused_tapes)
    session = watch(job)
    wait_until(lambda: len(session.recording.series(names.STEP)) > 10, "steps")
    refusal = session.apply("release-tapes", Options(target="log"))
    assert (refusal.state, "entered again" in refusal.detail) == ("refused", True)
    release(session, target="log", force=True)
    assert job.finish() == 1
    assert "release-tapes has emptied this tape" in job.errors
