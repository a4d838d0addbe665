"""The job's values through a real ssh."""

import pytest

from mlwatch.recording import names
from tests.helpers import wait_until
from tests.remote.conftest import attach, server

__all__ = ["attach", "server"]


@pytest.mark.slow
def test_values_arrive_true_unless_they_are_switched_off(start_job, attach):
    job = start_job("logged_training", "marked")
    without, recording = attach(job.pid, values=False).recording, attach(job.pid).recording
    wait_until(lambda: len(recording.series(names.LOSS)) > 2)
    wait_until(lambda: without.series(names.STEP).count(without.duration_s - 1))
    assert recording.series(names.LOSS).last[1] == 2.5
    assert not [name for name in without.names() if names.METRIC_PREFIX in name]
