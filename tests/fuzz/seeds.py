"""The fuzzer's first inputs: what a real probe says of a leaking job, and recordings of it."""

import contextlib
import functools
import json
import zlib
from pathlib import Path
from unittest import mock

import msgspec
import numpy as np

from mlwatch.attach import Link
from mlwatch.probes import wire
from mlwatch.recording import names
from mlwatch.recording.records import Census, Header
from mlwatch.session.local import LocalSession
from tests.fuzz.targets import FILE
from tests.helpers import ROOT, Job, alarms_of, wait_until
from tests.recording.samples import steps, write_run

# A small input is quick to run, and a change to it more often matters.
HOLDERS, FORMAT_BYTES = 5, 2000


@functools.cache
def _watch_a_leak():
    heard, dispatch, job = [], Link._dispatch, Job("running_loss")

    def overhear(link, message):
        heard.append(message)
        dispatch(link, message)

    try:
        job.wait_for("ready")
        with (
            mock.patch.object(Link, "_dispatch", overhear),
            contextlib.closing(LocalSession.attach(job.pid, FILE, overwrite=True)) as session,
        ):
            wait_until(lambda: any(alarm.line for alarm in alarms_of(session)))
    finally:
        job.kill()
    return heard, session.recording


def frames(corpus):
    heard, lines = _watch_a_leak()[0], []
    made_up = [
        {"type": "farewell", "exception": "MemoryError", "stack": [], "out_of_memory": True},
        {"type": "dropped", "count": 3},
        {"type": "in_force", "remedies": {"trim": "Trimming."}},
        {"type": "Gpu", "t": 1.0, "key": "GPU-0", "label": "cuda:0", "total": 2**30},
        {"type": "points", "points": [["gpu/GPU-0/allocated", 1.0, 2**20]]},
    ]
    for message in [*{each["type"]: each for each in heard}.values(), *made_up]:
        short = {key: v[:HOLDERS] if type(v) is list else v for key, v in message.items()}
        lines.append(json.dumps(short).encode())
        (corpus / f"line-{len(lines)}").write_bytes(lines[-1])
        (corpus / f"stream-{len(lines)}").write_bytes(wire.encode(short) * 2)
    (corpus / "lines").write_bytes(b"\n".join(lines))


def _stored(payload, dictionary=b""):
    deflater = zlib.compressobj(0, wbits=-15)
    return deflater.compress(payload) + deflater.flush()


def recordings(corpus):
    records = [
        msgspec.structs.replace(each, holders=each.holders[:HOLDERS])
        if isinstance(each, Census)
        else each
        for each in _watch_a_leak()[1].all_records()
        if not isinstance(each, Header)
    ]
    times = np.arange(80) / 4
    series = {names.STEP: steps(400, 0.05), names.RSS: (times, (300 + 9 * times) * 2**20)}
    # Not compressed, so that a changed byte is one changed field. Small leaves make a deep index.
    with (
        mock.patch("mlwatch.recording.storage.blocks.deflate", _stored),
        mock.patch("mlwatch.recording.storage.similar.deflate", _stored),
        mock.patch("mlwatch.recording.appender.LEAF_POINTS", 32),
    ):
        write_run(corpus / "leak", *records, series=series)
        write_run(corpus / "bare", series=series)
    for path in Path(ROOT, "tests", "recording", "formats").glob("*.mlwatch"):
        (corpus / path.name).write_bytes(path.read_bytes()[:FORMAT_BYTES])
