"""Generated recordings, and the ways in which tests look at them."""

import numpy as np

from mlwatch.diagnosis import Diagnosis, Finding, Forecast
from mlwatch.recording import RecordingWriter, names
from mlwatch.recording import records as r
from mlwatch.units import GIB, MIB

HEADER = r.Header(
    t=0,
    started_at=1_750_000_000,
    mlwatch_version="0.1.0",
    pid=4242,
    cmdline=["python", "train.py", "--epochs", "3"],
    system="Linux 6.8 x86_64",
    cpu="Example CPU",
    cores=8,
    machine_memory=16 * GIB,
)
SITE = r.Site(file="/jobs/train.py", line=31, function="train")
SOURCE = r.Source(
    t=1,
    file=SITE.file,
    first_line=28,
    lines=[
        "    for batch, labels in loader:",
        "        loss = criterion(model(batch), labels)",
        "        loss.backward()",
        "        trainer.total += loss",
        "        optimizer.step()",
    ],
)
FINDING = Finding(
    kind="unreleased-tape",
    severity="critical",
    pid=4242,
    since_s=20.0,
    until_s=60.0,
    file=SITE.file,
    line=SITE.line,
    source="trainer.total += loss",
    holder="trainer.total",
    summary="trainer.total keeps the autograd graph of every step.",
    evidence=["RSS grew by 200 MiB in 40 s.", "Autograd nodes grew from 40 to 4,000."],
    fix="Add loss.item() instead of the tensor.",
    remedy="release-tapes",
    bytes_per_step=51_200.0,
    bytes_per_hour=18.0 * GIB,
    forecast=Forecast(limit="machine", room_bytes=GIB, seconds=200, earliest_s=150, latest_s=300),
)


def diagnosed_as(monkeypatch, *findings):
    """For tests of how findings are shown, which must not depend on the rules."""
    diagnosis = Diagnosis(
        state="alarm", verdict="Leaking", findings=list(findings), checked=["unreleased-tape"]
    )
    monkeypatch.setattr("mlwatch.report.diagnose", lambda recording: diagnosis)


def steps(count, mean_s=1e-3, seed=0):
    durations = np.random.default_rng(seed).gamma(50, mean_s / 50, count).round(6)
    return durations.cumsum().round(6), durations


def write_live(writer, series, every_s=0.5):
    """Adds the series as a session does, with a flush after each spell."""
    end = max(times[-1] for times, _ in series.values())
    edges = np.arange(0, end + 2 * every_s, every_s)
    cuts = {name: times.searchsorted(edges) for name, (times, _) in series.items()}
    for index in range(len(edges) - 1):
        for name, (times, values) in series.items():
            part = slice(*cuts[name][index : index + 2])
            writer.add_points(name, times[part], values[part])
        writer.flush()


def minute_of_training(leak_from_s=np.inf):
    times = np.arange(601) / 10
    rss = 300 * MIB + (times - leak_from_s).clip(0) * 5 * MIB + np.arange(601) % 3 * 4096
    return {
        names.STEP: steps(5900, 0.01),
        names.RSS: (times, rss.round()),
        names.RSS_PEAK: (times, rss.round() + 2 * MIB),
    }


def write_run(path, *records, header=HEADER, series=None, end=r.End(t=60, how="detached")):  # noqa: B008
    with RecordingWriter(path, header) as writer:
        writer.add(r.ProbeStatus(t=0.1, state="attached"))
        writer.add(r.Runtime(t=0.1, python="3.11.7", frameworks={"torch": "2.13.0"}))
        writer.add(r.Clock(t=0.0, name="optimizer step"))
        write_live(writer, series or minute_of_training())
        for record in filter(None, (*records, end)):
            writer.add(record)
    return path


def points(recording, name, *span):
    chunks = [(np.empty(0), np.empty(0)), *recording.series(name).chunks(*span)]
    return tuple(np.concatenate(column) for column in zip(*chunks, strict=True))


def contents(recording):
    series = {name: np.array(points(recording, name)).tolist() for name in recording.names()}
    records = sorted(recording.all_records(), key=lambda record: type(record).__name__)
    return recording.header, series, records


def profile(lines=200):
    rows = [r.ProfileRow(site=r.Site(file=SITE.file, line=n + 1), samples=1) for n in range(lines)]
    return r.Profile(t=30, span_s=10, rows=rows)
