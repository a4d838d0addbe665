import contextlib
import os
import pty
import signal
import subprocess

import pandas as pd
import pytest

from mlwatch.cli import main
from mlwatch.recording import RecordingWriter
from tests.helpers import MLWATCH, mlwatch, wait_until
from tests.recording.samples import HEADER, steps, write_run


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_run(tmp_path / "run.mlwatch").name


@pytest.mark.parametrize(
    ("options", "start"),
    [
        (["out.CSV"], b"series,t_s"),
        (["out.json"], b'{"schema":1'),
        (["out.html"], b"<!doctype html>"),
        (["out.pftrace"], b"\n"),
        (["out.json", "--format", "csv"], b"series,t_s"),
    ],
)
def test_the_format_follows_the_name_unless_given(run, tmp_path, capsys, options, start):
    assert main(["export", run, "-o", *options]) == 0
    assert (tmp_path / options[0]).read_bytes().startswith(start)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(("start", "end"), [("15", "30s"), ("0.25m", "0:30"), ("0:00:15", ".5min")])
def test_a_range_is_given_as_people_write_times(run, start, end):
    assert main(["export", run, "-o", "out.csv", "--start", start, "--end", end]) == 0
    assert pd.read_csv("out.csv").t_s.agg(["min", "max"]).tolist() == [15, 30]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["out.xlsx"], "--format"),
        (["missing/out.csv"], "folder does not exist"),
        (["out.csv", "--start", "30", "--end", "20"], "nothing from 30 s to 20 s"),
        (["out.csv", "--start", "2h"], "lasts 60.0 s"),
        (["out.csv", "--end", "nan"], "not a time"),
    ],
)
def test_bad_usage_names_the_cause_and_writes_nothing(run, options, cause):
    result = mlwatch("export", run, "-o", *options)
    assert (result.returncode, os.listdir()) == (2, [run])
    assert cause in result.stderr


def test_an_existing_file_needs_overwrite(run, tmp_path, capsys):
    (tmp_path / "out.csv").write_text("old")
    assert main(["export", run, "-o", "out.csv"]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert (tmp_path / "out.csv").read_text() == "old"
    assert main(["export", run, "-o", "out.csv", "--overwrite"]) == 0
    assert len(pd.read_csv("out.csv")) > 5900


def test_a_terminal_shows_progress(run):
    ours, theirs = pty.openpty()
    command = [*MLWATCH, "export", run, "-o", "out.csv"]
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while piece := os.read(ours, 4096):
                shown += piece
    os.close(ours)
    assert b"100%" in shown
    assert b"Wrote out.csv" in shown


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_export_leaves_nothing(tmp_path, number):
    with RecordingWriter(tmp_path / "long.mlwatch", HEADER) as writer:
        writer.add_points("step_s", *steps(1_500_000))
    with subprocess.Popen(
        [*MLWATCH, "export", writer.path, "-o", tmp_path / "out.csv"],
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as exporter:
        wait_until(lambda: any(draft.stat().st_size for draft in tmp_path.glob(".*.part")))
        exporter.send_signal(number)
    assert (exporter.returncode, list(tmp_path.iterdir())) == (128 + number, [writer.path])
