import pytest

from mlwatch.probes.core import steps


@pytest.fixture
def clock(monkeypatch):
    """Returns a function that plays ticks one second apart, and gives the steps' durations."""
    now, found = [0.0], steps.Steps()
    monkeypatch.setattr(steps, "monotonic", lambda: now[0])

    def play(ticks):
        for tick in ticks:
            now[0] += 1
            found.tick(*tick)
        return [duration for _, duration in found.take()], found.clock.name

    return play


def test_two_optimizers_in_one_step_count_once(clock):
    ticks = [(steps.OPTIMIZER, "critic"), (steps.OPTIMIZER, "generator")] * 4
    assert clock(ticks) == ([2, 2, 2], "optimizer step")


def test_a_better_clock_takes_over_at_once(clock):
    assert clock([(steps.MODEL,), (steps.OPTIMIZER,)] * 3) == ([2, 2], "optimizer step")


def test_a_worse_clock_takes_over_only_after_a_silence(clock):
    assert clock([(steps.OPTIMIZER,)] * 2 + [(steps.MODEL,)] * 25) == ([1], "optimizer step")
    assert clock([(steps.MODEL,)] * 10)[1] == "model call"


def test_a_new_optimizer_replaces_one_that_has_stopped(clock):
    assert clock([(steps.OPTIMIZER, 1)] * 2 + [(steps.OPTIMIZER, 2)] * 3)[0] == [1, 1, 1]


def test_a_step_so_long_that_another_clock_stood_in_is_still_one_step(clock):
    step = [(steps.MODEL,)] * 39 + [(steps.OPTIMIZER,)]
    assert clock([(steps.OPTIMIZER,), *step * 3]) == ([40, 40, 40], "optimizer step")


def test_the_steps_of_one_call_share_its_time(clock):
    assert clock([(steps.OPTIMIZER, None, 4)] * 3)[0] == [0.25] * 8


def test_a_call_of_more_steps_than_can_wait_keeps_its_last_ones(clock):
    durations, _ = clock([(steps.OPTIMIZER, None, 50_000)] * 2)
    assert durations == pytest.approx([1 / 50_000] * (steps.MAX_UNSENT - 1))


def test_replicas_that_run_a_whole_loop_still_make_steps():
    found = steps.Steps()
    found.hold()
    for _ in range(5):
        found.tick(steps.OPTIMIZER)
    assert (found.count > 2, found.release()) == (True, False)
