"""The monitor dies, freezes, or comes back again and again."""

import signal
import subprocess

import psutil
import pytest

from mlwatch.attach import connect, find_process
from mlwatch.probes.core import outbox, peers
from mlwatch.recording import open_recording
from mlwatch.recording.records import Census, Notice
from tests.helpers import MLWATCH, mlwatch, wait_until

PROBE = "sys.modules['_mlwatch_probe.probe'].current()"


def start_monitor(*arguments):
    quiet = subprocess.DEVNULL
    return subprocess.Popen([*MLWATCH, *map(str, arguments)], stdout=quiet, stderr=quiet)


@pytest.mark.framework
@pytest.mark.parametrize(
    ("framework", "remedy"), [("torch", "trim"), ("tensorflow", "compile-step")]
)
def test_a_remedy_whose_monitor_is_killed_before_it_holds_is_taken_back(
    start_job, framework, remedy
):
    job = start_job("invisible", framework, "nothing")
    weights, functions = job.ask("weights()"), job.ask("functions()")
    connect(find_process(job.pid)).close()
    with start_monitor("apply", job.pid, remedy) as monitor:
        # The job is making no steps, so the remedy waits, with its hooks in place.
        wait_until(lambda: job.ask(f"len({PROBE}.remedies._preparing)"), "the remedy")
        wait_until(lambda: job.ask("is_hooked()"), "hooks")
        monitor.kill()
    wait_until(lambda: job.ask("functions()") == functions, "the original functions", 20)
    assert connect(find_process(job.pid)).in_force == {}
    assert job.ask("weights()") == weights
    assert job.finish() == 0


@pytest.mark.framework
def test_a_remedy_whose_monitor_is_killed_while_measuring_holds_until_undone(start_job):
    job = start_job("invisible", "torch", "nothing")
    weights, functions = job.ask("weights()"), job.ask("functions()")
    connect(find_process(job.pid)).close()

    def is_in_force():
        assert job.ask("weights()") == weights
        return job.ask(f"{PROBE}.remedies.in_force()")

    with start_monitor("apply", job.pid, "trim", "--measure", 3) as monitor:
        wait_until(is_in_force, "the remedy")
        monitor.kill()
    wait_until(lambda: job.ask(f"not {PROBE}.listeners"), "the hang-up")
    assert is_in_force()
    assert mlwatch("apply", job.pid, "trim", "--undo").returncode == 0
    wait_until(lambda: job.ask("functions()") == functions, "the original functions", 20)


def test_a_suspended_monitor_costs_the_job_a_bounded_queue_and_is_told(start_job, tmp_path):
    job, path = start_job("plain_python"), tmp_path / "run.mlwatch"
    connect(find_process(job.pid)).close()
    with start_monitor("record", "--pid", job.pid, "-o", path) as monitor:
        try:
            wait_until(lambda: job.ask("len(probe().listeners)"), "the monitor")
            monitor.send_signal(signal.SIGSTOP)
            stalled = "probe().listeners[0]"
            # Twice what the queue holds, in batches that the probe takes whole at any speed.
            batch, length = outbox.MAX_WAITING // 2, 2000
            for _ in range(2 * peers.MAX_BACKLOG // (batch * length) + 1):
                job.ask(f"len([probe().note('x' * {length}) for _ in range({batch})])")
                wait_until(lambda: job.ask("not probe().outbox._messages"), "the probe")
            queued = job.ask(f"len({stalled}.backlog)")
            assert peers.MAX_BACKLOG - 2 * length < queued <= peers.MAX_BACKLOG
            assert connect(find_process(job.pid)).ask("memory") is not None
            monitor.send_signal(signal.SIGCONT)
            wait_until(lambda: job.ask(f"not {stalled}.dropped and not {stalled}.backlog"))
            notices = wait_until(lambda: open_recording(path).records(Notice), "a notice")
            assert "dropped" in notices[0].text
        finally:
            monitor.kill()
    assert (job.finish(), job.errors) == (0, "")


def test_monitors_that_start_together_each_get_all_they_ask_for(start_job, tmp_path):
    job, paths = start_job("plain_python"), [tmp_path / f"{n}.mlwatch" for n in range(3)]
    monitors = [start_monitor("record", "--pid", job.pid, "-o", path) for path in paths]
    try:
        for path in paths:
            wait_until(lambda path=path: path.exists() and path.stat().st_size)
            wait_until(lambda path=path: open_recording(path).records(Census), "its census")
        assert psutil.Process(job.pid).num_threads() == 3
    finally:
        assert (job.finish(), job.errors) == (0, "")
    assert [monitor.wait(60) for monitor in monitors] == [0, 0, 0]


@pytest.mark.framework
def test_two_hundred_attaches_leave_threads_descriptors_and_memory_flat(start_job):
    job = start_job("invisible", "torch", "nothing")
    job.ask("weights()")
    process, functions, levels = find_process(job.pid), job.ask("functions()"), []
    for cycle in range(200):
        link = connect(process)
        link.ask("watch")
        link.ask("memory")
        assert job.ask("is_hooked()")
        link.close()
        wait_until(lambda: job.ask(f"not {PROBE}.observers._installed"), "the detach")
        if cycle in (49, 199):
            assert job.ask("functions()") == functions
            blocks = job.ask("gc.collect() * 0 + sys.getallocatedblocks()")
            levels.append((process.num_threads(), process.num_fds(), blocks, process.memory_info()))
    (threads, descriptors, blocks, memory), last = levels
    assert last[:2] == (threads, descriptors)
    assert last[2] - blocks < 150  # less than one object an attach
    assert last[3].rss - memory.rss < 2**20
