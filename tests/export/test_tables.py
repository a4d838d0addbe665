"""CSV and JSON, read back by pandas."""

import csv
import json

import numpy as np
import pandas as pd
import pytest

from mlwatch.export import export
from mlwatch.recording.records import Epoch, Stretch
from tests.golden import outputs
from tests.views.generated import leaking_run, saved


def test_csv_is_tidy_and_holds_every_point(recording, series, tmp_path):
    export(recording, tmp_path / "out.csv")
    table = pd.read_csv(tmp_path / "out.csv")
    assert list(table.columns) == ["series", "t_s", "value", "unit", "text"]
    for name, (times, values) in series.items():
        rows = table[table.series == name]
        np.testing.assert_array_equal((rows.t_s, rows.value), (times, values))
        assert set(rows.unit) == {"seconds" if name == "step_s" else "bytes"}
    events = table[table.value.isna()].set_index("series")
    assert events.t_s.to_dict() == {"finding": 20, "note": 10, "remedy": 45, "end": 60}
    assert events.text["note"] == 'epoch 2, "warm"\n完了'
    assert "/jobs/train.py:31" in events.text["finding"]


@pytest.mark.parametrize(
    "text", ["=1+1", "+1+1", "-1+1", "@SUM(1)", "\t=1+1", " =1+1", "a;=1+1", "a\r=1+1", '",=1+1']
)
def test_no_cell_is_a_formula_however_the_spreadsheet_splits(recording_full_of, tmp_path, text):
    export(recording_full_of(text), tmp_path / "out.csv")
    for delimiter in ",;\t":
        with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
            cells = [cell for row in csv.reader(file, delimiter=delimiter) for cell in row]
        assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]
    table = pd.read_csv(tmp_path / "out.csv")
    assert table[table.series == "note"].text.item().replace("'", "") == text


def test_json_holds_the_report_every_point_and_every_record(recording, series, tmp_path):
    export(recording, tmp_path / "out.json")
    document = json.loads((tmp_path / "out.json").read_bytes())
    assert (document["schema"], document["steps"]["count"]) == (1, 5900)
    assert pd.DataFrame(document["findings"]).holder.tolist() == ["trainer.total"]
    for name, expected in series.items():
        table = pd.DataFrame(document["series"][name]["points"], columns=["t", "value"])
        np.testing.assert_array_equal((table.t, table.value), expected)
    records = pd.DataFrame(document["records"]).set_index("type")
    assert records.text["Note"] == 'epoch 2, "warm"\n完了'
    assert records.lines["Source"][3].strip() == "trainer.total += loss"


def test_a_range_limits_points_events_and_findings(recording, tmp_path):
    export(recording, tmp_path / "out.csv", start=5, end=15)
    table = pd.read_csv(tmp_path / "out.csv")
    assert (table.t_s.min(), table.t_s.max(), (table.series == "rss").sum()) == (5, 15, 101)
    assert table[table.value.isna()].series.tolist() == ["note"]
    export(recording, tmp_path / "out.json", start=40)
    document = json.loads((tmp_path / "out.json").read_bytes())
    assert document["range"] == {"start_s": 40, "end_s": 60}
    assert len(document["series"]["rss"]["points"]) == 201
    assert [record["type"] for record in document["records"]] == ["RemedyEvent", "End"]


def test_every_export_says_what_the_job_was_doing(tmp_path):
    recording = leaking_run(gap=(20, 30))
    recording.add(Stretch(t=20, doing="evaluation", length_s=10))
    recording.add(Epoch(t=30, number=7))
    path = saved(recording, tmp_path / "run.mlwatch")
    exported = {each: outputs.exported(path, tmp_path, each) for each in outputs.SUFFIXES}
    assert all(b"evaluation" in data and b"training" in data for data in exported.values())
    whole = json.loads(exported[".json"])
    periods = [(each["doing"], round(each["end_s"])) for each in whole["periods"]]
    assert periods == [("training", 20), ("evaluation", 30), ("training", 60)]
    assert whole["cycles"] == {"epochs": 1, "seconds": {"training": 50, "evaluation": 10}}
