import pytest

from mlwatch.errors import InputError
from mlwatch.units import format_seconds, parse_duration, parse_size
from tests.helpers import mlwatch, mlwatch_json


def test_sizes_are_read_as_people_type_them():
    sizes = {"256MiB": 2**28, " 1.5 GB": 15 * 10**8, "512m": 2**29, "2Gi": 2**31, "100 B": 100}
    assert {text: parse_size(text) for text in sizes} == sizes


@pytest.mark.parametrize("text", ["", "-1G", "0", "0M", "1,5G", "G", "512", "1e400G", "5 apples"])
def test_what_is_no_size_is_refused_with_an_example(text):
    with pytest.raises(InputError) as refusal:
        parse_size(text)
    assert "MiB" in refusal.value.hint


def test_durations_are_read_as_people_type_them():
    durations = {"90": 90, "0": 0, "1e3": 1000, ".5": 0.5, "5m": 300, " 1.5 H ": 5400}
    durations |= {"1h30m": 5400, "2 min 5 s": 125, "250ms": 0.25, "1:30": 90, "1:30:00.5": 5400.5}
    durations |= {format_seconds(seconds): seconds for seconds in (0.5, 12, 600, 7200, 259_200)}
    assert {text: parse_duration(text) for text in durations} == durations


@pytest.mark.parametrize(
    "text", ["", "-3", "inf", "nan", "1e400", "1,5h", "1h30", "1:2:3:4", "1:30h", "5MiB", "1 2"]
)
def test_what_is_no_duration_is_refused(text):
    with pytest.raises(InputError):
        parse_duration(text)


def test_the_commands_read_them(start_job, tmp_path):
    job, path = start_job("plain_python"), tmp_path / "run.mlwatch"
    assert mlwatch("record", "--pid", job.pid, "--duration", "0.02m", "-o", path).returncode == 0
    assert 1 < mlwatch_json("report", path)["duration_s"] < 10
    refused = mlwatch("apply", job.pid, "chunk", "--measure", "1m", "--budget", "512")
    assert (refused.returncode, "512MiB" in refused.stderr) == (2, True)
