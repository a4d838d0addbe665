"""Real recordings give what they gave before. `python -m tests.golden update` accepts a change."""

import json

import pytest

from mlwatch.recording import Recording, open_recording
from mlwatch.recording.records import Header, Note
from tests.golden import outputs
from tests.golden.cases import CASES, FOLDER, HEALTHY
from tests.golden.prefixes import prefixes, verdict_in, verdict_of
from tests.golden.privacy import private_details

every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def some_or_all(most):
    every = pytest.param(None, id="all", marks=pytest.mark.slow)
    return pytest.mark.parametrize("most", [pytest.param(most, id="some"), every])


def expected(case, name):
    return (case.expected / name).read_text("utf-8")


def nearly(text):
    """A fitted figure's last digits depend on the processor."""
    return json.loads(text, parse_float=lambda x: pytest.approx(float(x), rel=1e-7, abs=1e-9))


@every_case
@pytest.mark.parametrize("name", ["report.txt", "page.txt", "exports.txt"])
def test_the_output_is_unchanged(case, name, tmp_path):
    assert outputs.OUTPUTS[name](case.path, tmp_path) == expected(case, name)


@every_case
def test_the_json_report_is_unchanged_and_the_export_has_it_too(case, tmp_path):
    report = json.loads(outputs.run("report", case.path, "--json"))
    assert report == nearly(expected(case, "report.json"))
    alarms = [each["kind"] for each in report["findings"] if each["severity"] != "info"]
    assert (report["state"], sorted(alarms)) == (case.state, sorted(case.kinds))
    document = json.loads(outputs.exported(case.path, tmp_path, ".json"))
    assert {key: document[key] for key in document if key not in outputs.JSON_EXTRAS} == report


@every_case
@some_or_all(10)
def test_the_verdicts_come_as_they_did(case, most, tmp_path):
    golden = expected(case, "verdicts.txt")
    for count, prefix in prefixes(case.path, tmp_path, most):
        verdict = verdict_of(prefix)
        assert verdict == verdict_in(golden, count), f"after {count} blocks"
        assert not (case in HEALTHY and verdict.startswith("alarm")), f"after {count} blocks"


@pytest.mark.parametrize("case", HEALTHY, ids=lambda case: case.name)
def test_an_update_has_not_accepted_an_alarm_for_a_healthy_job(case):
    states = {line.split()[1] for line in expected(case, "verdicts.txt").splitlines()}
    assert states == {"looking", case.state}


@every_case
@some_or_all(2)
def test_an_unfinished_recording_can_be_reported_and_exported(case, most, tmp_path):
    for count, prefix in prefixes(case.path, tmp_path, most):
        assert outputs.run("report", prefix)
        report = json.loads(outputs.run("report", prefix, "--json"))
        assert report["damage"] == [], f"after {count} blocks"
        assert all(outputs.exported(prefix, tmp_path, suffix) for suffix in outputs.SUFFIXES)


@every_case
def test_a_recording_names_no_folder_host_or_user(case):
    assert private_details(open_recording(case.path)) == set()


def test_a_private_path_would_be_noticed():
    header = Header(t=0, started_at=0, mlwatch_version="0", pid=1, cmdline=["/srv/train/a.py"])
    recording = Recording(header)
    recording.add(Note(t=1, text="saved to /home/ada/model.pt"))
    assert private_details(recording) == {"/home/ada/model.pt"}


def test_every_file_belongs_to_a_case():
    assert {path.stem for path in FOLDER.glob("recordings/*")} == set(CASES)
    assert {path.name for path in FOLDER.glob("expected/*")} == set(CASES)
