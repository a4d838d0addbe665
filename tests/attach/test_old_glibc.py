"""The heap's gauge and `trim`, on real releases of glibc that lack `mallinfo2`."""

import platform
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from mlwatch.probes.core.glibc import unwrapped
from mlwatch.recording import names
from mlwatch.remedies import Options
from mlwatch.units import GIB, MIB
from tests.helpers import wait_until
from tests.pythons import on_glibc

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
RHEL_8, CENTOS_7 = on_glibc("2.28"), on_glibc("2.17")
OWN = pytest.param(sys.executable, id="own", marks=pytest.mark.slow)
# What the probe and the job's own lists take meanwhile.
NOISE = 4 * MIB


@pytest.fixture
def watched(start_job, watch, python):
    job = start_job("big_heap", python=python)
    assert job.ask("hasattr(libc, 'mallinfo2')") is False or python == sys.executable
    session = watch(job, investigate=False)
    wait_until(lambda: session.recording.series(names.HEAP_LIVE).last, "the first reading")
    return job, session


def check_change(job, command, live, free=0):
    before = job.ask("heap()")
    job.ask(command)
    change = [now - then for now, then in zip(job.ask("heap()"), before, strict=True)]
    assert change == pytest.approx([live, free], abs=NOISE)


def trim(job, session):
    with ThreadPoolExecutor(1) as pool:
        job.ask("[step() for _ in range(10)]")
        applying = pool.submit(session.apply, "trim", Options(once=True))
        wait_until(lambda: job.ask("step()") or applying.done(), "the remedy")
    assert applying.result().state == "applied", applying.result().detail


@pytest.mark.parametrize("python", [OWN, RHEL_8, CENTOS_7])
def test_free_memory_is_measured_and_given_back(watched):
    job, session = watched
    check_change(job, f"allocate(200, {MIB})", 200 * MIB)
    job.ask(f"write_to_all({MIB})")
    check_change(job, "free_every_other()", -100 * MIB, 100 * MIB)
    wait_until(lambda: session.recording.series(names.HEAP_FREE).last[1] > 95 * MIB, "its record")
    before = psutil.Process(job.pid).memory_info().rss
    trim(job, session)
    assert before - psutil.Process(job.pid).memory_info().rss > 90 * MIB
    assert (job.finish(), job.errors) == (0, "")


@pytest.mark.parametrize("python", [OWN, RHEL_8])
@pytest.mark.parametrize("allocate", ["allocate", "allocate_in_a_thread"])
def test_each_count_is_right_above_4_gib(watched, allocate):
    job, _ = watched
    live, free = job.ask("heap()")
    job.ask(f"{allocate}({10 * 1024}, {MIB - 16})")
    # The end of each of a thread's heaps, which have 64 MiB, may be too short for a block.
    assert job.ask("heap()")[0] - live == pytest.approx(10 * GIB, abs=NOISE)
    assert job.ask("heap()")[1] - free < 200 * MIB
    job.ask("free_every_other()")
    assert job.ask("heap()")[0] - live == pytest.approx(5 * GIB, abs=NOISE)
    assert job.ask("heap()")[1] - free == pytest.approx(5 * GIB, abs=200 * MIB)
    check_change(job, f"allocate(3, {3 * GIB})", 9 * GIB)  # each in a mapping of its own
    assert (job.finish(), job.errors) == (0, "")


@pytest.mark.parametrize("python", [RHEL_8])
def test_reading_a_large_heap_leaks_nothing(watched):
    job, _ = watched
    job.ask(f"allocate(2, {3 * GIB})")
    check_change(job, "all(heap() for _ in range(20_000))", 0)


@pytest.mark.parametrize("python", [CENTOS_7])
def test_before_2_27_a_large_heap_is_unknown_and_can_still_be_trimmed(watched):
    job, session = watched
    job.ask(f"allocate(5 * 1024, {MIB})")
    assert job.ask("heap()") is None
    trim(job, session)


@pytest.mark.parametrize(
    ("true", "rough", "expected"),
    [
        (9 * GIB, 9 * GIB - 60 * MIB, 9 * GIB),
        (8 * GIB + 5, 8 * GIB - MIB, 8 * GIB + 5),
        (8 * GIB - 5, 8 * GIB + MIB, 8 * GIB - 5),
        (3 * GIB, 0, 0),  # the job has allocated between the two readings
    ],
)
def test_a_wrapped_count_is_completed_by_a_rough_one(true, rough, expected):
    assert unwrapped(true % 2**32, rough) == expected
