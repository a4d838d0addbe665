"""Every query is compared with plain NumPy on the points that went in."""

import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlwatch.recording import Recording, RecordingWriter, open_recording
from tests.recording.samples import HEADER, points, steps, write_live

TIMES, VALUES = steps(700_000)
TIMES[400_000:] = (TIMES[400_000:] + 50).round(6)  # a pause
SPIKE, DIP = 123_457, 555_555
VALUES[SPIKE], VALUES[DIP] = 0.5, 1e-6
SLOW = np.arange(750.0), np.arange(750.0) * 4096 + 2**33

quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)
moments = st.floats(-10, 760) | st.integers(0, len(TIMES) - 1).map(TIMES.__getitem__)
spans = st.tuples(moments, moments).map(sorted)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    with RecordingWriter(tmp_path_factory.mktemp("long") / "run.mlwatch", HEADER) as writer:
        write_live(writer, {"step_s": (TIMES, VALUES), "slow": SLOW})
    return writer.recording


@pytest.fixture(scope="module", params=["live", "reopened", "in memory"])
def recording(request, written):
    if request.param == "in memory":
        recording = Recording(HEADER)
        recording.add_points("step_s", TIMES, VALUES)
        recording.add_points("slow", *SLOW)
        return recording
    return written if request.param == "live" else open_recording(written.path)


def inside(start, end):
    return slice(TIMES.searchsorted(start), TIMES.searchsorted(end, "right"))


def test_every_point_comes_back_in_bounded_chunks(recording):
    series = recording.series("step_s")
    np.testing.assert_array_equal(points(recording, "step_s"), (TIMES, VALUES))
    np.testing.assert_array_equal(points(recording, "slow"), SLOW)
    assert max(len(times) for times, _ in series.chunks()) <= 2**14
    assert len(series) == len(TIMES)
    assert (series.first, series.last) == ((TIMES[0], VALUES[0]), (TIMES[-1], VALUES[-1]))


@quick
@given(span=spans)
def test_count_and_at_are_exact(recording, span):
    series, part = recording.series("step_s"), inside(*span)
    assert series.count(*span) == len(TIMES[part])
    assert series.at(span[1]) == (VALUES[part.stop - 1] if part.stop else None)


@quick
@given(span=spans, count=st.integers(1, 2000))
def test_buckets_leave_out_no_point_and_reach_at_most_half_a_bucket_beyond(recording, span, count):
    start, end = span
    found = recording.series("step_s").buckets(start, end, count)
    margin = (end - start) / count / 2
    least, most = VALUES[inside(start, end)], VALUES[inside(start - margin, end + margin)]
    assert len(found) <= count
    assert len(least) <= found.count.sum() <= len(most)
    assert (np.diff(found.t) >= 0).all()
    if len(least):
        assert least.max() <= found.high.max() <= most.max()
        assert least.min() >= found.low.min() >= most.min()


@pytest.mark.parametrize("width", [0.01, 1, 30, 100, 300, 2000])
@pytest.mark.parametrize("count", [10, 600])
def test_a_one_step_spike_keeps_its_height_and_place_at_any_zoom(recording, width, count):
    start = TIMES[SPIKE] - width / 3
    found = recording.series("step_s").buckets(start, start + width, count)
    assert found.high.max() == 0.5
    assert abs(found.t[found.high.argmax()] - TIMES[SPIKE]) <= 1.5 * width / count


@pytest.mark.parametrize("start", [100.0, TIMES[-1] - 60])
def test_a_minute_is_exact_whether_recent_or_old(recording, start):
    series, part = recording.series("step_s"), inside(start, start + 60)
    found = series.buckets(start, start + 60, 60)
    bucket = np.minimum(TIMES[part] - start, 59).astype(int)
    np.testing.assert_array_equal(found.count, np.bincount(bucket))
    np.testing.assert_allclose(found.mean, np.bincount(bucket, VALUES[part]) / found.count)
    assert series.quantile(0.9, start, start + 60) == np.quantile(VALUES[part], 0.9)


def test_means_of_a_long_range_follow_the_points(recording):
    found = recording.series("step_s").buckets(0, 760, 20)
    assert (found.mean * found.count).sum() == pytest.approx(VALUES.sum(), rel=1e-3)
    slow = recording.series("slow").buckets(0, 760, 20)
    np.testing.assert_allclose(slow.mean, slow.t * 4096 + 2**33, atol=1, rtol=0)


@quick
@given(span=spans, q=st.sampled_from([0, 0.01, 0.25, 0.5, 0.9, 0.99, 1]))
def test_quantiles_are_within_a_hundredth_of_their_rank(recording, span, q):
    values, found = VALUES[inside(*span)], recording.series("step_s").quantile(q, *span)
    if not len(values):
        assert found is None
    else:
        low, high = np.quantile(values, [max(q - 0.01, 0), min(q + 0.01, 1)])
        assert low <= found <= high


def test_the_median_of_two_levels_is_one_of_them(tmp_path):
    with RecordingWriter(tmp_path / "run", HEADER) as writer:
        writer.add_points("tapes", np.arange(400_000), np.where(np.arange(400_000) < 150_000, 1, 9))
    assert open_recording(writer.path).series("tapes").quantile(0.5) == pytest.approx(9)


@quick
@given(index=st.floats(-5, len(TIMES) + 5))
def test_index_and_time_are_inverses(recording, index):
    series, indices = recording.series("step_s"), np.arange(len(TIMES))
    t = np.interp(index, indices, TIMES)
    assert series.time_of(index) == pytest.approx(t, abs=1e-9)
    assert series.index_at(t) == pytest.approx(np.clip(index, 0, len(TIMES) - 1), abs=1e-4)


def test_arrays_of_indices_and_times_are_close(recording):
    series, indices = recording.series("step_s"), np.arange(1000, 690_000, 1000)
    assert abs(series.index_at(TIMES[indices]) - indices).max() < 1000
    assert abs(TIMES.searchsorted(series.time_of(indices)) - indices).max() < 1000


def test_a_series_that_was_never_measured_is_empty():
    series = Recording(HEADER).series("rss")
    assert (len(series), series.count(), len(series.buckets(0, 1, 10))) == (0, 0, 0)
    assert (series.first, series.last, series.at(1), series.quantile(0.5)) == (None,) * 4
    assert (series.index_at(3.0), list(series.chunks())) == (0, [])


def test_points_that_are_unknown_or_late_do_not_break_the_order(tmp_path):
    with RecordingWriter(tmp_path / "run", HEADER) as writer:
        writer.add_points("rss", [1, 2, 3, 2.5], [10, np.nan, 30, 40])
        writer.add_points("rss", [0.5, 4, 5], [50, np.inf, 1e300])
    expected = [[1, 3, 3, 3], [10, 30, 40, 50]]
    np.testing.assert_array_equal(points(open_recording(writer.path), "rss"), expected)


def test_readers_see_a_consistent_series_while_it_is_added_to_and_flushed(tmp_path):
    writer, done = RecordingWriter(tmp_path / "run", HEADER), threading.Event()

    def add():
        for first in range(0, 400_000, 200):
            writer.add_points("n", np.arange(first, first + 200), np.arange(first, first + 200))
        done.set()

    def flush():
        while not done.is_set():
            writer.flush()

    threads = [threading.Thread(target=work) for work in (add, flush)]
    for thread in threads:
        thread.start()
    while not done.is_set():
        found = writer.recording.series("n").buckets(0, 400_000, 50)
        assert found.count.sum() == found.high.max(initial=-1) + 1
    for thread in threads:
        thread.join()
    writer.close()
    np.testing.assert_array_equal(points(open_recording(writer.path), "n")[1], np.arange(400_000))
