"""A job of several ranks, with a GPU each, in every format."""

import msgspec
import numpy as np
import pandas as pd
import pytest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

from mlwatch.export import export
from mlwatch.export.text import render_text
from mlwatch.recording import RecordingWriter, names, open_recording
from mlwatch.recording import records as r
from mlwatch.report import build_report
from tests.export.test_html import browser, show
from tests.recording import samples

__all__ = ["browser", "show"]


@pytest.fixture
def ranks(tmp_path, monkeypatch):
    samples.diagnosed_as(
        monkeypatch, msgspec.structs.replace(samples.FINDING, pid=11, rank=1, ranks=[1])
    )
    with RecordingWriter(tmp_path / "run.mlwatch", samples.HEADER) as writer:
        writer.add(r.Launcher(t=0))
        for rank, pid in enumerate((10, 11)):
            writer.add(r.Rank(t=0, member=pid, rank=rank, cmdline=["python", "train.py"]))
            writer.add(r.ProbeStatus(t=0, member=pid, state="attached"))
            writer.add(r.Gpu(t=0, member=pid, key="G", label=f"cuda:{rank}"))
            series = samples.minute_of_training(leak_from_s=20 if rank else np.inf)
            series[names.gpu("G", "power")] = np.arange(60), np.full(60, 300 + rank)
            for name, points in series.items():
                writer.add_points(names.of_member(pid, name), *points)
        writer.add(r.Note(t=5, member=11, text="epoch 2"))
    return open_recording(writer.path)


def test_the_table_and_the_text_name_ranks_and_units(ranks, tmp_path):
    export(ranks, tmp_path / "out.csv")
    table = pd.read_csv(tmp_path / "out.csv").groupby("series").first()
    assert table.unit[["pid/11/rss", "pid/11/gpu/G/power"]].tolist() == ["bytes", "watts"]
    assert table.text["note"] == "Rank 1: epoch 2"
    assert "unreleased-tape in rank 1" in table.text["finding"]
    text = " ".join(render_text(build_report(ranks)).split())
    assert "Rank 1 PID 11" in text and "up to 300 W" in text


def test_each_rank_is_a_process_of_the_trace(ranks, tmp_path):
    export(ranks, tmp_path / "out.pftrace")
    packets = Trace.FromString((tmp_path / "out.pftrace").read_bytes()).packet
    tracks = [each.track_descriptor for each in packets if each.HasField("track_descriptor")]
    pids = {track.uuid: track.process.pid for track in tracks}
    owners = {(pids[track.parent_uuid], track.name) for track in tracks if track.parent_uuid}
    assert owners >= {(10, "Steps"), (11, "Steps"), (11, "rss"), (11, "Finding (critical)")}


def test_the_page_sets_ranks_side_by_side_and_shows_the_faulty_one_in_full(ranks, show):
    text = " ".join(show(ranks).locator("#tracks").inner_text().split())
    for words in ("RSS by rank Rank 0", "Step time by rank", "GPU power cuda:1, rank 1"):
        assert words in text
