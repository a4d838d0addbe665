"""The trace, read back by Perfetto's own protobuf classes."""

from collections import defaultdict

import numpy as np
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import CounterDescriptor, Trace, TrackEvent

from mlwatch.export import export


def exported(recording, tmp_path, **options):
    export(recording, tmp_path / "out.pftrace", **options)
    trace = Trace.FromString((tmp_path / "out.pftrace").read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size
    tracks, events = {}, defaultdict(list)
    for packet in trace.packet:
        assert packet.trusted_packet_sequence_id == 1
        if packet.HasField("track_descriptor"):
            tracks[packet.track_descriptor.uuid] = packet.track_descriptor
        else:
            events[tracks[packet.track_event.track_uuid].name].append(packet)
    return {track.name: track for track in tracks.values()}, events


def seconds(packets):
    return np.array([packet.timestamp for packet in packets]) / 1e9


def test_series_are_counters_under_the_process(recording, series, tmp_path):
    tracks, events = exported(recording, tmp_path)
    assert (tracks[""].process.pid, tracks[""].process.cmdline[1]) == (4242, "train.py")
    assert tracks["rss"].parent_uuid == tracks[""].uuid
    assert tracks["rss"].counter.unit == CounterDescriptor.UNIT_SIZE_BYTES
    for name, expected in series.items():
        values = [packet.track_event.double_counter_value for packet in events[name]]
        np.testing.assert_array_equal((seconds(events[name]), values), expected)
        assert {packet.track_event.type for packet in events[name]} == {TrackEvent.TYPE_COUNTER}


def test_steps_are_slices_that_never_overlap(recording, series, tmp_path):
    packets = exported(recording, tmp_path)[1]["Steps"]
    pair = [TrackEvent.TYPE_SLICE_BEGIN, TrackEvent.TYPE_SLICE_END]
    assert [packet.track_event.type for packet in packets] == pair * 5900
    times = seconds(packets)
    assert (np.diff(times) >= 0).all()
    np.testing.assert_allclose(times[1::2] - times[::2], series["step_s"][1], atol=1e-8)


def test_findings_and_events_are_cut_to_the_range(recording, tmp_path):
    _, events = exported(recording, tmp_path, start=30, end=50)
    finding = events["Finding (critical)"]
    details = {note.name: note.string_value for note in finding[0].track_event.debug_annotations}
    assert seconds(finding).tolist() == [30, 50]
    assert (finding[0].track_event.name, details["line"]) == (
        "unreleased-tape",
        "/jobs/train.py:31",
    )
    (remedy,) = events["Events"]
    assert remedy.track_event.name == "release-tapes applied: Detached total."
    assert (remedy.track_event.type, remedy.timestamp) == (TrackEvent.TYPE_INSTANT, 45 * 10**9)
