"""Attach to fresh processes in awkward states. `make soak` does so a thousand times."""

import math
import os
import random
import time
from pathlib import Path

import numpy
import pytest

from mlwatch.attach import connect, find_process
from tests.helpers import Job
from tests.pythons import every_build

STATES = ("allocator", "collector", "imports", "tuples", "signals", "blas", "fork", "asleep")
BUILDS = every_build()
FOUND = sum(build.values != (None,) for build in BUILDS)
REPEATS = math.ceil(int(os.environ.get("SOAK_ATTACHES", "1")) / (FOUND * len(STATES)))
# NumPy's own copy, which any Python can load through ctypes.
BLAS = next(Path(numpy.__file__).parent.parent.glob("numpy.libs/libscipy_openblas64_*"), None)


def attach_once(job, chance):
    # Not a wait: it moves the point in the job's work at which the attach lands.
    time.sleep(chance.uniform(0, 0.02))
    link, messages = connect(find_process(job.pid)), []
    link.on_message = messages.append
    link.ask("watch", 60)
    link.ask("memory", 60)
    (census,) = (message for message in messages if message["type"] == "Census")
    assert any(holder["path"] == "shared['rows']" for holder in census["holders"])
    assert [message for message in messages if message["type"] == "Notice"] == []
    if chance.random() < 0.5:  # otherwise the job ends while it is watched
        link.close()
    assert (job.finish(), job.errors) == (0, "")
    assert int(job.wait_for("rounds")[0]) > 0


@pytest.mark.timeout(120 + 30 * REPEATS)
@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("python", BUILDS)
def test_no_attach_harms_a_busy_job(python, state):
    if state == "blas" and BLAS is None:
        pytest.skip("this NumPy does not bring OpenBLAS along")
    chance = random.Random(0)
    for _ in range(REPEATS):
        job = Job("busy", state, BLAS, python=python)
        try:
            job.wait_for("ready")
            attach_once(job, chance)
        finally:
            job.kill()
