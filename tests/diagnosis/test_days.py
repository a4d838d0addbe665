"""Generated runs of a day, with steps from 1 ms to 60 s and epochs from 10 s to 3 h."""

import numpy as np
import pytest

from mlwatch.diagnosis import diagnose
from tests.diagnosis.days import DAY, LEAKS, Day


def seeds(quick, every):
    return [pytest.param(n, marks=() if n < quick else pytest.mark.slow) for n in range(every)]


def alarms(day, moment):
    return [finding for finding in diagnose(day.until(moment)).findings if finding.is_alarm]


@pytest.mark.parametrize("seed", seeds(3, 200))
def test_a_healthy_day_has_no_alarm(seed):
    day = Day(seed)
    for moment in day.moments(20):
        assert alarms(day, moment) == [], moment


@pytest.mark.parametrize("held", [True, False], ids=["held", "native"])
@pytest.mark.parametrize("shape", LEAKS)
@pytest.mark.parametrize("seed", seeds(1, 8))
def test_a_leak_is_found_within_three_epochs_and_stays_found(seed, shape, held):
    day = Day(1000 + 10 * seed + LEAKS.index(shape), shape, held=held)
    expected = [("tensor-accumulation", "kept") if held else ("host-growth", None)]

    def said(moment):
        return [(alarm.kind, alarm.holder) for alarm in alarms(day, moment)]

    # After hours of quiet, a rise must last for ten minutes.
    deadline = day.onset + max(3 * day.epoch_s + 2 + 3 * day.step_s, 660 if day.onset else 0)
    assert any(said(t) == expected for t in np.linspace(day.onset + day.epoch_s, deadline, 12))
    for moment in np.geomspace(min(deadline + 3 * day.epoch_s, DAY), DAY, 5):
        assert said(moment) == expected, moment
