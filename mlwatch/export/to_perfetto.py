"""A Perfetto trace: steps and findings as slices, series as counters, events as instants.

The few messages needed are encoded here. Perfetto's classes would cost a Python call for each
packet, and would tie mlwatch to a protobuf version, as TensorFlow in the same environment does.
Field numbers are those of perfetto_trace.proto.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from mlwatch.diagnosis.cycles import Period
from mlwatch.export.selection import Selection
from mlwatch.recording import Recording, names
from mlwatch.recording.catalogue import unit_of
from mlwatch.recording.records import OperatorTrace
from mlwatch.recording.storage.columns import Floats
from mlwatch.views import wording

Rows = NDArray[np.uint8]

_TRACE_PACKET = 1
_TIMESTAMP, _SEQUENCE, _TRACK_EVENT, _TRACK_DESCRIPTOR = 8, 10, 11, 60  # TracePacket
_UUID, _TRACK_NAME, _PROCESS, _PARENT, _COUNTER = 1, 2, 3, 5, 8  # TrackDescriptor
_PID, _CMDLINE, _PROCESS_NAME = 1, 2, 6  # ProcessDescriptor
_UNIT, _UNIT_NAME = 3, 6  # CounterDescriptor
_ANNOTATION, _TYPE, _TRACK, _NAME, _DOUBLE_VALUE = 4, 9, 11, 23, 44  # TrackEvent
_ANNOTATION_TEXT, _ANNOTATION_NAME = 6, 10  # DebugAnnotation
_BEGIN, _END, _INSTANT, _SAMPLE = 1, 2, 3, 4  # TrackEvent.Type
_UNITS = {"count": 2, "bytes": 3}
_PROCESS_TRACK = 1
_LATEST_S = 2**62 / 1e9


def _varint(number: int) -> bytes:
    low, rest = number & 0x7F, number >> 7
    return bytes([low | 0x80]) + _varint(rest) if rest > 0 else bytes([low])


def _field(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    data = value.encode(errors="replace") if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _packet(*fields: bytes) -> bytes:
    return _field(_TRACE_PACKET, _field(_SEQUENCE, 1) + b"".join(fields))


def _events(times: Floats, track: int, kind: int, *fields: bytes) -> Rows:
    """Encode one packet for each time, as rows of bytes that differ only in the time.

    Each row ends with the last of `fields`.
    """
    nanoseconds = np.rint(times.clip(0, _LATEST_S) * 1e9).astype(np.int64)
    # Protobuf allows a varint to be padded, so every row has the same width.
    width = len(_varint(int(nanoseconds.max())))
    event = _field(_TRACK_EVENT, _field(_TYPE, kind) + _field(_TRACK, track) + b"".join(fields))
    template = _packet(_varint(_TIMESTAMP << 3), bytes(width), event)
    rows = np.tile(np.frombuffer(template, np.uint8), (len(times), 1))
    for place in range(width):
        more = 0x80 if place < width - 1 else 0
        rows[:, place - width - len(event)] = nanoseconds >> 7 * place & 0x7F | more
    return rows


def _event(t: float, track: int, kind: int, *fields: bytes) -> bytes:
    return _events(np.array([t]), track, kind, *fields).tobytes()


def _track(uuid: int, process: int, name: str, *fields: bytes) -> bytes:
    own = _field(_UUID, uuid) + _field(_PARENT, process) + _field(_TRACK_NAME, name)
    return _packet(_field(_TRACK_DESCRIPTOR, own + b"".join(fields)))


def _annotation(name: str, text: str) -> bytes:
    return _field(_ANNOTATION, _field(_ANNOTATION_NAME, name) + _field(_ANNOTATION_TEXT, text))


def _process(process: Recording, uuid: int) -> bytes:
    header = process.header
    name = " ".join(header.cmdline) + ("" if process.rank is None else f" (rank {process.rank})")
    described = _field(_PID, header.pid) + _field(_PROCESS_NAME, name)
    described += b"".join(_field(_CMDLINE, argument) for argument in header.cmdline)
    track = _field(_UUID, uuid) + _field(_PROCESS, described)
    return _packet(_field(_TRACK_DESCRIPTOR, track))


def _series(selection: Selection, name: str, process: int, uuids: Iterator[int]) -> Iterator[bytes]:
    counter, unit, own_name = next(uuids), unit_of(name) or "", names.split(name)[1]
    described = _field(_UNIT, _UNITS[unit]) if unit in _UNITS else _field(_UNIT_NAME, unit)
    yield _track(counter, process, own_name, _field(_COUNTER, described))
    if steps := next(uuids) if own_name == names.STEP else None:
        yield _track(steps, process, "Steps")
    previous_end = 0.0
    for times, values in selection.chunks(name):
        samples = _events(times, counter, _SAMPLE, _varint(_DOUBLE_VALUE << 3 | 1), bytes(8))
        samples[:, -8:] = values.astype("<f8").view(np.uint8).reshape(-1, 8)
        yield samples.tobytes()
        if steps:
            # Slices on one track must not overlap, as rounding would make them.
            starts = (times - values).clip(np.append(previous_end, times[:-1]), times)
            begins = _events(starts, steps, _BEGIN, _field(_NAME, "step"))
            yield np.hstack([begins, _events(times, steps, _END)]).tobytes()
            previous_end = times[-1]


def _findings(
    selection: Selection, processes: dict[int | None, int], uuids: Iterator[int]
) -> Iterator[bytes]:
    for finding, track in zip(selection.findings, uuids, strict=False):
        facts = [("Summary", finding.summary), ("Line", wording.location(finding))]
        facts += [("Evidence", " ".join(finding.evidence)), *wording.finding_facts(finding)]
        details = (_annotation(label.lower(), text) for label, text in facts if text)
        since = max(finding.since_s, selection.start)
        yield _track(
            track, processes.get(finding.pid, _PROCESS_TRACK), f"Finding ({finding.severity})"
        )
        yield _event(since, track, _BEGIN, _field(_NAME, finding.kind), *details)
        yield _event(max(since, min(finding.until_s, selection.end)), track, _END)


def _periods(periods: list[Period], process: int, uuids: Iterator[int]) -> Iterator[bytes]:
    if periods:
        yield _track(track := next(uuids), process, "Doing")
    for each in periods:
        yield _event(each.start_s, track, _BEGIN, _field(_NAME, each.doing))
        yield _event(each.end_s, track, _END)


def _operators(trace: OperatorTrace, process: int, uuids: Iterator[int]) -> Iterator[bytes]:
    """Yield an operator trace as nested slices, on one track for each thread.

    Each slice is cut to end within its parent, which rounding could otherwise prevent.
    """
    columns = trace.threads, trace.operators, trace.modules, trace.starts_us, trace.lengths_us
    for thread in dict.fromkeys(trace.threads):
        yield _track(track := next(uuids), process, f"Operators, {trace.names[thread]}")
        ends: list[float] = []
        for own, operator, module, start_us, length_us in zip(*columns, strict=True):
            if own != thread:
                continue
            start = trace.t + start_us / 1e6
            while ends and ends[-1] <= start:
                yield _event(ends.pop(), track, _END)
            name = _field(_NAME, trace.names[operator] or trace.names[module])
            yield _event(start, track, _BEGIN, name, _annotation("module", trace.names[module]))
            ends.append(min([start + length_us / 1e6, *ends[-1:]]))
        yield from (_event(end, track, _END) for end in reversed(ends))


def write(selection: Selection, file: BinaryIO) -> None:
    uuids = count(_PROCESS_TRACK + 1)
    recording = selection.recording
    file.write(_process(recording, _PROCESS_TRACK))
    processes: dict[int | None, int] = {}
    for process in recording.processes():
        if process is not recording:
            uuid = processes[process.header.pid] = next(uuids)
            file.write(_process(process, uuid))
    for name in selection.counts:
        track = processes.get(names.split(name)[0], _PROCESS_TRACK)
        file.writelines(_series(selection, name, track, uuids))
    for process in recording.processes() or [recording]:
        track = processes.get(process.header.pid, _PROCESS_TRACK)
        file.writelines(_periods(selection.periods(process), track, uuids))
        for trace in process.records(OperatorTrace, selection.start, selection.end):
            file.writelines(_operators(trace, track, uuids))
    file.writelines(_findings(selection, processes, uuids))
    track = next(uuids)
    file.write(_track(track, _PROCESS_TRACK, "Events"))
    for event in selection.events():
        title, kind = _field(_NAME, event.text), _annotation("kind", event.kind)
        file.write(_event(event.t, track, _INSTANT, title, kind))
