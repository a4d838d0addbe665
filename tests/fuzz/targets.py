"""What the fuzzer feeds. Each takes any bytes, and raises only where mlwatch has a bug."""

import contextlib
import json
import os
import struct
import tempfile
import types
import zlib
from pathlib import Path

import msgspec
import psutil

from mlwatch.errors import InputError
from mlwatch.export.text import render_text
from mlwatch.probes import wire
from mlwatch.recording import RecordingWriter, open_recording
from mlwatch.recording.journal import Journal
from mlwatch.recording.storage import blocks
from mlwatch.report import build_report
from mlwatch.session.local.ending import Ending
from mlwatch.session.local.intake import Intake
from mlwatch.system.cgroup import MemoryCgroup
from mlwatch.views.status import status_of
from tests.recording.samples import HEADER

SCRATCH = tempfile.TemporaryDirectory(prefix="mlwatch-fuzz.")
FILE = Path(SCRATCH.name, "fuzzed.mlwatch")


def decoded(stream, piece):
    decoder, messages = wire.Decoder(wire.MAX_COMMAND, wire.MAX_COMMAND_PARTS), []
    with contextlib.suppress(wire.ProtocolError):
        for start in range(0, len(stream), piece):
            messages += decoder.feed(stream[start : start + piece])
        return messages
    return None


def frames(data):
    """The bytes as a stream; then each line as a frame from a probe, all the way to a report."""
    assert json.dumps(decoded(data, len(data) + 1)) == json.dumps(decoded(data, 7))
    link = types.SimpleNamespace(clock_offset=0.0)
    with (
        RecordingWriter(FILE, HEADER, overwrite=True) as writer,
        contextlib.closing(Ending(psutil.Process(), None, MemoryCgroup(os.getpid()))) as ending,
    ):
        journal = Journal(writer)
        journal.origin, journal.now = 0.0, lambda: 60.0
        Intake(journal, ending, lambda gpu, _: gpu.key).listen_to(link)
        for line in data.splitlines():
            for message in decoded(struct.pack(">I", len(line)) + line, 2**20) or ():
                link.on_message(message)
    recording = open_recording(FILE)
    assert not recording.damage
    read_all(recording)


def with_good_checksums(data):
    """Or hardly a changed byte would get past them."""
    data, start = bytearray(data), 0
    while 0 <= (start := data.find(blocks.SYNC, start)) < len(data) - 12:
        kind = data[start + 3]
        size = 1 if kind == blocks.Kind.DELTAS else 4
        length = int.from_bytes(data[start + 4 : start + 4 + size], "little")
        body = start + size + 8
        data[body - 4 : body] = zlib.crc32(data[body : body + length], kind).to_bytes(4, "little")
        start += 1
    return data


def recordings(data):
    FILE.write_bytes(with_good_checksums(data) if zlib.crc32(data) % 8 else data)
    with contextlib.suppress(InputError):
        read_all(open_recording(FILE))


def read_all(recording):
    for series in map(recording.series, recording.names()):
        assert all(len(times) == len(values) for times, values in series.chunks())
        series.buckets(0, recording.duration_s + 1, 50)
    status_of(recording)
    report = build_report(recording)
    msgspec.json.encode(report)
    render_text(report, 100)


TARGETS = {"frames": frames, "recordings": recordings}
