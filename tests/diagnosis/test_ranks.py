"""The rules that compare ranks, on generated recordings."""

import numpy as np
import pytest

from mlwatch.diagnosis import diagnose
from mlwatch.recording import names, open_recording
from mlwatch.recording.records import ProbeStatus, ProfileRow, Site
from mlwatch.report import build_report
from mlwatch.views.ranks import rank_rows
from tests.views.generated import job_of_ranks, saved

SLOW_LINE = Site(file="train.py", line=7)


def test_ranks_that_all_leak_are_one_finding_and_share_the_room():
    (alone,) = diagnose(job_of_ranks([0, 40, 0])).findings
    (together,) = diagnose(job_of_ranks([20, 40, 20])).findings
    assert (alone.ranks, together.ranks, together.rank) == ([1], [0, 1, 2], 1)
    assert together.forecast.seconds == pytest.approx(alone.forecast.seconds / 2, rel=0.01)


def test_the_ranks_survive_saving(tmp_path):
    recording = job_of_ranks([0, 40])
    before, after = map(build_report, (recording, open_recording(saved(recording, tmp_path / "a"))))
    assert [(r.rank, r.pid, r.steps.count) for r in after.ranks] == [(0, 100, 5999), (1, 101, 5999)]
    assert (after.verdict, after.process) == (before.verdict, before.process)


def test_a_dropped_connection_shows_in_every_rank():
    recording = job_of_ranks([0, 0])
    for state, shown in (("connecting", "connecting"), ("attached", "")):
        recording.add(ProbeStatus(t=60, member=100, state=state, reason="The connection was lost."))
        assert [row.state for row in rank_rows(recording, [])] == [shown] * 2


def rank_2_is_slow(phase="other", waits_in="backward", when=lambda t: True):
    def rows(rank, t):
        usual = [ProfileRow(phase="forward", samples=4), ProfileRow(phase="backward", samples=4)]
        if not when(t):
            return usual
        if rank == 2:
            return [*usual, ProfileRow(site=SLOW_LINE, phase=phase, samples=12)]
        return [*usual, ProfileRow(phase=waits_in, samples=12, waiting=12 * (waits_in == "other"))]

    return rows


def alarms(profiles, **options):
    diagnosis = diagnose(job_of_ranks([0] * 4, profiles, **options))
    assert "straggler" in diagnosis.checked
    return [(f.kind, f.rank, f.line) for f in diagnosis.findings]


@pytest.mark.parametrize("waits_in", ["backward", "other"])
@pytest.mark.parametrize("phase", ["other", "input"])
def test_the_rank_that_the_others_wait_for_is_named_once(phase, waits_in):
    assert alarms(rank_2_is_slow(phase, waits_in)) == [("straggler", 2, SLOW_LINE.line)]


def test_one_evaluation_on_one_rank_is_no_straggler():
    assert alarms(rank_2_is_slow(when=lambda t: 25 < t < 55)) == []


def test_on_gpus_of_unknown_load_only_a_wait_for_input_is_proof():
    assert alarms(rank_2_is_slow("other"), gpu=True) == []
    assert alarms(rank_2_is_slow("input"), gpu=True) == [("straggler", 2, SLOW_LINE.line)]


def found_on_gpus(profiles, loads):
    recording, t = job_of_ranks([0] * 4, profiles, gpu=True), np.arange(0.5, 60, 0.5)
    for rank, load in enumerate(loads):
        name = names.of_member(100 + rank, names.gpu(f"g{rank}", "utilisation"))
        recording.add_points(name, t, np.full(len(t), load))
    return [(f.kind, f.rank, f.line) for f in diagnose(recording).findings]


def waiting_to_read_the_loss(rank, t):
    """With NCCL no rank waits in a collective call."""
    site = SLOW_LINE if rank == 2 else Site(file="train.py", line=20)
    return [ProfileRow(phase="backward", samples=8), ProfileRow(site=site, samples=12)]


def test_with_nccl_the_straggler_is_the_rank_whose_gpu_rests():
    found = found_on_gpus(waiting_to_read_the_loss, [100, 99, 40, 100])
    assert found == [("straggler", 2, SLOW_LINE.line)]
    assert found_on_gpus(waiting_to_read_the_loss, [100, 99, 93, 100]) == []


def test_with_gloo_a_resting_gpu_is_that_of_a_rank_that_waits():
    def rows(rank, t):
        return [ProfileRow(phase="backward" if rank == 2 else "forward", samples=20)]

    assert found_on_gpus(rows, [100, 99, 40, 100]) == []
