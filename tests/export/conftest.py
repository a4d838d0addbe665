import msgspec
import pytest

from mlwatch.recording import names, open_recording
from mlwatch.recording import records as r
from tests.recording import samples
from tests.recording.disks import small_disk

__all__ = ["small_disk"]


@pytest.fixture
def series():
    return samples.minute_of_training(leak_from_s=20)


@pytest.fixture
def recording(tmp_path, series, monkeypatch):
    samples.diagnosed_as(monkeypatch, samples.FINDING)
    records = [
        samples.SOURCE,
        samples.profile(),
        r.Note(t=10, text='epoch 2, "warm"\n完了'),
        r.RemedyEvent(t=45, remedy="release-tapes", state="applied", detail="Detached total."),
    ]
    return open_recording(samples.write_run(tmp_path / "run.mlwatch", *records, series=series))


@pytest.fixture
def recording_full_of(tmp_path, series, monkeypatch):
    """Makes a recording with the given text wherever a job could put it."""

    def make(text):
        site = r.Site(file=text, line=31, function=text)
        fields = dict.fromkeys(("file", "source", "holder", "summary", "fix", "device"), text)
        finding = msgspec.structs.replace(samples.FINDING, evidence=[text], **fields)
        samples.diagnosed_as(monkeypatch, finding)
        path = samples.write_run(
            tmp_path / f"{len(list(tmp_path.iterdir()))}.mlwatch",
            r.Note(t=10, text=text),
            r.Notice(t=11, text=text),
            r.Profile(t=12, span_s=1, rows=[r.ProfileRow(site=site, samples=9)]),
            r.Gpu(t=1, key=text, name=text, label=text),
            r.Runtime(t=1, python=text, frameworks={text: text}),
            r.Source(t=1, file=text, first_line=31, lines=[text]),
            r.Census(t=2, holders=[r.Holder(path=text, scope=text, type=text, bytes=9)]),
            header=msgspec.structs.replace(samples.HEADER, cmdline=[text], cpu=text),
            series=series | dict.fromkeys((text, names.gpu(text, "allocated")), series["rss"]),
            end=r.End(t=60, how="crashed", detail=text, exception=text, stack=[site]),
        )
        return open_recording(path)

    return make
