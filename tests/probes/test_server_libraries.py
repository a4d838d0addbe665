"""What GPU servers train with, as far as it runs on a CPU."""

import contextlib
import itertools
import sys

import pytest

from mlwatch.attach import connect, find_process
from mlwatch.recording import names
from mlwatch.recording.records import Census, Clock, Gpu, Notice, Profile, Stacks
from mlwatch.units import MIB
from tests.helpers import line_of, wait_until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("case", "clock"),
    [
        ("zero_2", "DeepSpeed step"),
        ("zero_3", "DeepSpeed step"),
        ("overflowing", "optimizer step"),
        ("eight_bit", "optimizer step"),
        ("mirrored", "optimizer step"),
        ("ten_at_once", "Keras batch"),
    ],
)
def test_each_step_counts_once(start_job, watch, case, clock):
    job = start_job("counted_steps", case, python=sys.executable)
    recording, rounds = watch(job).recording, itertools.count()

    def steps_after(count):
        job.ask(count)
        # Each request also sends the steps that are waiting, after its own record.
        why = str(next(rounds))
        with contextlib.closing(connect(find_process(job.pid))) as link:
            link.ask("stacks", why="asked")
            link.ask("stacks", why=why)
        wait_until(lambda: any(each.why == why for each in recording.records(Stacks)))
        return len(recording.series(names.STEP))

    wait_until(lambda: recording.latest(Profile), "the hooks")
    wait_until(lambda: steps_after(4) and recording.latest(Clock).name == clock, "the clock", 30)
    before = steps_after(4)
    assert steps_after(100) - before == 100
    assert not recording.records(Notice)
    if case == "mirrored":
        assert recording.latest(Clock).site.line == line_of("counted_steps", "# replicas")


def test_eight_bit_state_is_weighed_as_it_is(start_job, watch):
    recording = watch(start_job("counted_steps", "eight_bit", python=sys.executable)).recording
    roles = wait_until(lambda: recording.latest(Census)).tensor_bytes["cpu"]
    # Two bytes for each weight, in place of eight. Small tensors stay as they were.
    assert 0.5 * roles["parameters"] < roles["optimizer"] < 0.65 * roles["parameters"]


def test_a_rank_of_fsdp2_is_charged_with_its_own_shards(start_job):
    job, censuses = start_job("sharded", python=sys.executable), []
    with contextlib.closing(connect(find_process(job.pid))) as link:
        link.on_message = lambda message: censuses.extend(
            filter(None, [message.get("tensor_bytes")])
        )
        link.ask("watch")
        wait_until(
            lambda: link.ask("memory", 60) and "gradients" in censuses[-1]["cpu"], seconds=30
        )
        for _ in range(30):
            link.ask("memory", 60)
    # Many of them meet a layer while its weights are gathered.
    assert len(censuses) > 30
    for roles in (each["cpu"] for each in censuses[-31:]):
        assert (roles["parameters"], roles["gradients"]) == (MIB, MIB)
        assert roles["optimizer"] == pytest.approx(2 * MIB, abs=64)


@pytest.mark.parametrize(("case", "is_input"), [("slow_copy", False), ("slow_dataset", True)])
def test_waiting_for_the_gpu_in_accelerates_loader_is_not_input(start_job, watch, case, is_input):
    recording = watch(start_job("pretend_server", case, python=sys.executable)).recording
    wait_until(lambda: len(recording.records(Profile)) > 4)
    rows = [row for profile in recording.records(Profile) for row in profile.rows]
    share = sum(r.samples for r in rows if r.phase == "input") / sum(r.samples for r in rows)
    assert (share > 0.5) == is_input


def test_under_rocm_the_counters_and_the_jobs_limit_are_read_and_the_rest_explained(
    start_job, watch
):
    recording = watch(start_job("pretend_server", "rocm", python=sys.executable)).recording
    limit = wait_until(lambda: recording.series(names.gpu("cuda:0", "limit")).last, seconds=20)
    assert limit[1] == 4096 * MIB
    assert "AMD" in wait_until(lambda: recording.latest(Gpu).unavailable)["utilisation"]
    assert not recording.records(Notice)


def test_a_symbolic_size_is_neither_sent_nor_compared(start_job, watch):
    job = start_job("pretend_server", "symbolic_input", python=sys.executable)
    recording = watch(job).recording
    wait_until(lambda: len(recording.records(Profile)) > 2 or job.process.poll() is not None)
    assert (job.process.poll(), recording.records(Notice)) == (None, [])
