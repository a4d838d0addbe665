"""What is worth showing: tracks, remedies, holders, and the differences between two runs."""

import numpy as np
import pytest

from mlwatch.diagnosis.finish import plan_of
from mlwatch.recording import names
from mlwatch.recording.records import (
    Course,
    Epoch,
    Runtime,
)
from mlwatch.units import MIB
from mlwatch.views.bands import epochs_of
from mlwatch.views.metrics import metric_rows
from mlwatch.views.offers import offered_remedies
from mlwatch.views.tracks import kinds_found, tracks_of
from tests.views.generated import empty_recording, finding

TIMES = np.arange(60.0)


@pytest.mark.parametrize(
    ("values", "found", "is_shown"),
    [
        (TIMES * 10, (), True),
        (np.minimum(TIMES, 5) * 100, (), False),
        (TIMES % 7 * 100, (), False),
        (TIMES % 7 * 100, ("unreleased-tape",), True),
    ],
)
def test_a_count_has_a_track_while_it_rises_or_has_a_finding(values, found, is_shown):
    recording = empty_recording()
    recording.add_points(names.AUTOGRAD_NODES, TIMES, values)
    shown = [track.key for track in tracks_of(recording, found=found) if not track.is_optional]
    assert (names.AUTOGRAD_NODES in shown) == is_shown


@pytest.mark.parametrize("severity", ["info", "warning"])
def test_time_lost_has_a_track_only_in_a_job_that_is_slow(severity):
    recording = empty_recording()
    recording.add_points(names.CPU_WAIT, TIMES, np.full(60, 50))
    found = kinds_found([finding(kind="cpu-contention", severity=severity)])
    assert tracks_of(recording, found=found)[-1].is_optional == (severity == "info")


def test_a_metrics_extremes_keep_up_with_it():
    recording = empty_recording()
    for t, value in enumerate((3, -1, 5, 2)):
        recording.add_point(names.LOSS, t, value)
        (row,) = metric_rows(recording)
    assert row[1:] == ("Loss", 2, -1, 5)


@pytest.mark.parametrize("growth", [0, 5 * MIB])
def test_child_processes_stay_off_the_jobs_axis(growth):
    recording = empty_recording()
    recording.add_points(names.RSS, TIMES, TIMES + MIB)
    recording.add_points(names.CHILDREN, TIMES, 900 * MIB + TIMES * growth)
    host, children, *_ = tracks_of(recording)
    assert [curve.series for curve in host.curves] == [names.RSS]
    assert children.is_optional == ("900 MiB" in host.note) == (not growth)


@pytest.mark.parametrize(
    ("frameworks", "findings", "in_force", "offers"),
    [
        (["tensorflow", "torch"], [], [], ["chunk"]),
        (["tensorflow"], [], [], ["clear-session", "chunk"]),
        (["torch"], [finding()], [], ["release-tapes"]),
        (["torch"], [finding()], ["release-tapes"], ["chunk"]),
        ([], [finding(severity="info")], [], []),
    ],
)
def test_the_remedies_offered_fit_the_job(frameworks, findings, in_force, offers):
    recording = empty_recording()
    recording.add(Runtime(t=1, frameworks=dict.fromkeys(frameworks, "2")))
    assert offered_remedies(recording, findings, in_force) == offers


@pytest.mark.parametrize("own_numbers", [(1, 2, 3), (2, 3, 4), (None, 2, 3), (None, None, None)])
def test_epoch_marks_and_the_header_count_alike_however_seldom_the_loop_is_read(own_numbers):
    recording = empty_recording()
    for t, number in zip((10, 20, 30), own_numbers, strict=True):
        recording.add(Epoch(t=t, number=number))
    for t, epoch in ((9, 1), (13, 2), (27, 3)):
        recording.add(Course(t=t, epoch=epoch, epochs=9))
    last = "epoch 4" if own_numbers[-1] else "new epoch"
    assert [mark.label for mark in epochs_of(recording, 0, 40)] == ["epoch 2", "epoch 3", last]
    assert plan_of(recording).epoch == 4
