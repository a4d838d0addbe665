"""Parquet and TensorBoard, by their own readers, and the job's values in every table."""

import csv
import json
import sys

import numpy as np
import pytest

from mlwatch.errors import InputError
from mlwatch.export import export
from mlwatch.recording import names, open_recording
from tests.recording import samples

ODD = names.metric('=1+1;=2,"x"\n完_s')
RATES = [3e-7, 2e-7, 1e-12]


@pytest.fixture
def logged(tmp_path, series, monkeypatch):
    samples.diagnosed_as(monkeypatch, samples.FINDING)
    points = np.array([10.0, 20.0, 30.0]), np.array(RATES)
    series = series | {names.LEARNING_RATE: points, ODD: points}
    return open_recording(samples.write_run(tmp_path / "run.mlwatch", series=series))


def test_csv_and_json_have_true_values_under_names_that_stay_text(logged, tmp_path):
    export(logged, tmp_path / "run.csv")
    with open(tmp_path / "run.csv", newline="", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["series"].startswith("metric/=")]
    assert [(float(row["value"]), row["unit"]) for row in rows] == [(rate, "") for rate in RATES]
    assert ";=" not in rows[0]["series"]
    export(logged, tmp_path / "run.json")
    points = json.loads((tmp_path / "run.json").read_bytes())["series"][ODD]["points"]
    assert [value for _, value in points] == RATES


def test_pyarrow_reads_the_table_and_the_report(logged, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    export(logged, tmp_path / "run.parquet")
    table = parquet.read_table(tmp_path / "run.parquet")
    rows = table.to_pylist()
    assert [row["value"] for row in rows if row["series"] == ODD] == RATES
    rss = [row for row in rows if row["series"] == names.RSS]
    assert (len(rss), rss[0]["unit"]) == (len(logged.series(names.RSS)), "bytes")
    assert any(samples.FINDING.summary in (row["text"] or "") for row in rows)
    assert json.loads(table.schema.metadata[b"mlwatch.report"])["process"]["pid"]


@pytest.mark.slow  # its reader loads TensorFlow
def test_tensorboard_reads_scalars_by_step_and_findings(logged, tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    export(logged, tmp_path / "run.tfevents")
    events = reader.EventAccumulator(str(tmp_path)).Reload()
    scalars = events.Scalars(ODD)
    assert [each.value for each in scalars] == pytest.approx(RATES, rel=1e-6, abs=0)
    assert scalars[1].wall_time == logged.header.started_at + 20
    assert scalars[1].step == pytest.approx(logged.series(names.STEP).count(end=20), abs=1)
    (tag,) = events.Tags()["tensors"]
    assert samples.FINDING.summary in events.Tensors(tag)[0].tensor_proto.string_val[0].decode()


@pytest.mark.parametrize(
    ("extra", "package"), [("parquet", "pyarrow"), ("tensorboard", "tensorboard")]
)
def test_a_missing_package_is_named_with_its_extra(logged, tmp_path, monkeypatch, extra, package):
    for name in [package, *(name for name in sys.modules if name.startswith(f"{package}."))]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(InputError, match=package) as caught:
        export(logged, tmp_path / "out", extra)
    assert f"mlwatch[{extra}]" in caught.value.hint
    assert not (tmp_path / "out").exists()
