"""A server that sends what no mlwatch would. A file of bytes stands in for it, behind real ssh."""

import struct

import msgspec
import numpy as np
import pytest

from mlwatch.recording import open_recording
from mlwatch.recording import records as r
from mlwatch.report import build_report
from mlwatch.session.remote import messages, mirror
from mlwatch.session.remote.messages import Attached, Data, Ended, pack
from tests.recording.samples import HEADER, points

ATTACHED = Attached(header=HEADER, machine="gpu1", socket="/nowhere", path="/nowhere")


def data(*records, in_force=None, **series):
    raw = [msgspec.Raw(msgspec.msgpack.encode(record)) for record in records]
    columns = {name: tuple(np.array(pair, "<f8")) for name, pair in series.items()}
    packed = {name: (t.tobytes(), v.tobytes()) for name, (t, v) in columns.items()}
    return pack(Data(records=raw, points=packed, in_force=in_force or {}))


@pytest.fixture
def hear(attach, tmp_path):
    def heard(*sent):
        stream = [messages.GREETING, pack(ATTACHED), data(rss=[[1], [5]]), *sent, pack(Ended())]
        (tmp_path / "stream").write_bytes(b"".join(stream))
        session = attach(1, command=f"cat {tmp_path}/stream; cat >/dev/null #")
        assert session.wait(60)
        return session, open_recording(session.recording.path)

    return heard


@pytest.mark.parametrize(
    "nonsense",
    [
        struct.pack("<I", 2**31),
        struct.pack("<I", 3) + b"abc",
        data(7),
        pack(Data(records=[], points={"rss": (b"12345678", b"123")}, in_force={})),
    ],
    ids=["too long", "no message", "no record", "uneven columns"],
)
def test_nonsense_ends_the_session_and_keeps_what_came_before(hear, nonsense):
    session, recording = hear(nonsense)
    assert "not from mlwatch" in session.failure.message
    assert (recording.series("rss").last, recording.damage) == ((1, 5), [])
    assert build_report(recording).ended == "unfinished"


def test_the_server_can_offer_no_command_and_store_no_nonsense(hear):
    offer = r.ProbeStatus(t=1, state="unavailable", hint="Run it.", command="sudo something")
    session, recording = hear(
        data(offer, {"type": "Note", "t": float("nan"), "text": ""}, {"type": "Future", "t": 1}),
        data(in_force={"format-disk": ""}, rss=[[np.nan, 2, 0], [1, np.inf, 6]]),
    )
    status = recording.latest(r.ProbeStatus)
    assert (status.command, status.hint) == (None, "On gpu1: Run it.")
    assert (session.failure, session.in_force, recording.records(r.Note)) == (None, {}, [])
    np.testing.assert_array_equal(points(recording, "rss"), [[1, 1], [5, 6]])


def test_series_and_processes_are_bounded(hear, monkeypatch):
    monkeypatch.setattr(mirror, "MOST_SERIES", 20)
    monkeypatch.setattr(mirror, "MOST_PROCESSES", 5)
    ranks = [r.Rank(t=1, member=pid) for pid in range(100)]
    _, recording = hear(data(*ranks, **{f"s{n}": [[1], [1]] for n in range(100)}))
    assert len(recording.names()) <= 20 and len(recording.ranks()) <= 5
    assert "some are left out" in recording.latest(r.Notice).text
