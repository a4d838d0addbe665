import numpy as np
import pytest

from mlwatch import load
from mlwatch.api import DamagedRecordingWarning
from mlwatch.errors import InputError
from tests.recording.samples import FINDING, diagnosed_as, minute_of_training, write_run


def test_load_gives_numpy_columns_and_findings(tmp_path, monkeypatch):
    diagnosed_as(monkeypatch, FINDING)
    run, written = load(str(write_run(tmp_path / "run.mlwatch"))), minute_of_training()
    assert sorted(run.names) == sorted(written)
    np.testing.assert_array_equal(run["rss"], written["rss"])
    np.testing.assert_array_equal(run.steps.values, written["step_s"][1])
    assert run.series("rss", 10, 10.2).t.tolist() == [10, 10.1, 10.2]
    assert (run.findings, run.report.steps.count) == ([FINDING], 5900)


def test_changing_the_columns_does_not_change_the_run(tmp_path):
    run = load(write_run(tmp_path / "run.mlwatch"))
    run["rss"].values[:] = 0
    assert run["rss"].values.min() > 0


def test_mistakes_and_damage_are_named(tmp_path):
    path = write_run(tmp_path / "run.mlwatch")
    with pytest.raises(KeyError, match="series are: step_s, rss"):
        load(path)["RSS"]
    with pytest.raises(InputError, match="does not exist"):
        load(tmp_path / "other.mlwatch")
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.warns(DamagedRecordingWarning, match="cut short"):
        assert len(load(path).steps.t) == 5900
