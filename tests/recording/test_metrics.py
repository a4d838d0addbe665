import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlwatch.recording import names, open_recording
from mlwatch.recording.metric_series import decode, encode
from mlwatch.recording.saving import save_copy
from mlwatch.recording.writer import RecordingWriter
from tests.recording.samples import HEADER


@given(st.floats(1e-280, 1e280), st.sampled_from([-1, 1]))
def test_nine_digits_of_any_number_survive_and_then_stay_as_they_are(size, sign):
    codes = encode(np.array([sign * size]))
    assert decode(codes)[0] == pytest.approx(sign * size, rel=6e-9, abs=0)
    assert encode(decode(codes)) == codes


@pytest.mark.parametrize("name", [names.LEARNING_RATE, names.of_member(7, names.LOSS)])
def test_true_values_come_back_from_the_file_and_from_a_copy(tmp_path, name):
    times = np.arange(30_000.0)
    values = np.tile([3e-7, 0.0, -1.25e-12, 2.0, 6e-7], 6000)
    with RecordingWriter(tmp_path / "run.mlwatch", HEADER) as writer:
        writer.add_points(name, times, values)
        writer.add_point(name, 30_000, 4e30)
    opened = open_recording(tmp_path / "run.mlwatch")
    save_copy(opened, tmp_path / "copy.mlwatch")
    pid, own_name = names.split(name)
    for recording in (writer.recording, opened, open_recording(tmp_path / "copy.mlwatch")):
        assert recording.names() == [name]
        series = recording.part(pid).series(own_name)
        assert np.concatenate([v for _, v in series.chunks(0, 29_999)]).tolist() == values.tolist()
        assert (series.first, series.at(2.5)) == ((0, 3e-7), -1.25e-12)
        assert series.last == pytest.approx((30_000, 4e30))
        assert series.quantile(0.5) == 3e-7
        whole = series.buckets(0, 29_999, 1)
        assert (whole.low[0], whole.high[0], whole.count[0]) == (-1.25e-12, 2, 30_000)
        assert whole.mean[0] == pytest.approx(values.mean())
        assert not len(series.buckets(-9, -1, 4))
