"""A snapshot of a GPU's segments, through a real ssh."""

import pytest

from mlwatch.errors import InputError
from mlwatch.recording.records import GpuSegments


@pytest.mark.slow
def test_the_snapshot_and_a_refusal_both_come_through(start_job, attach):
    job = start_job("pretend_cache")
    session = attach(job.pid)
    assert session.wait_for_probe() is None
    session.inspect("segments", job.pid)
    assert len(session.recording.latest(GpuSegments).segments) == 7
    job.ask('{"history": true}')
    with pytest.raises(InputError, match="its own memory history"):
        session.inspect("segments", job.pid)
