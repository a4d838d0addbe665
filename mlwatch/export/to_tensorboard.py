"""Export a TensorBoard event file: a scalar for each series, and the findings as text."""

from __future__ import annotations

import re
import textwrap
from typing import Any, BinaryIO

import numpy as np

from mlwatch.export.extras import need
from mlwatch.export.selection import Selection
from mlwatch.recording import names
from mlwatch.recording.storage.columns import Floats
from mlwatch.views.wording import describe_finding

EXTRA = "tensorboard"


def _steps_at(selection: Selection, name: str, times: Floats) -> list[int]:
    """Return how many steps the series' process had made by each time.

    If it made none, whole seconds stand in for steps.
    """
    steps = selection.recording.series(names.of_member(names.split(name)[0], names.STEP))
    first = steps.first
    if first is None:
        return [max(int(t), 0) for t in times]
    counts: list[int] = np.where(times < first[0], 0, np.rint(steps.index_at(times)) + 1).tolist()
    return list(map(int, counts))


def write(selection: Selection, file: BinaryIO) -> None:
    events = need("tensorboard.compat.proto.event_pb2", EXTRA)
    types = need("tensorboard.compat.proto.types_pb2", EXTRA)
    writer = need("tensorboard.summary.writer.record_writer", EXTRA).RecordWriter(file)
    started_at = selection.recording.header.started_at

    def event_at(t: float, step: int, tag: str) -> tuple[Any, Any]:
        event = events.Event(wall_time=started_at + t, step=step)
        return event, event.summary.value.add(tag=tag)

    version = events.Event(wall_time=started_at, file_version="brain.Event:2")
    writer.write(version.SerializeToString())
    for name in selection.counts:
        for times, values in selection.chunks(name):
            steps = _steps_at(selection, name, times)
            for t, step, number in zip(times.tolist(), steps, values.tolist(), strict=True):
                event, value = event_at(t, step, name)
                value.simple_value = number
                writer.write(event.SerializeToString())
    for number, finding in enumerate(selection.findings, 1):
        (step,) = _steps_at(selection, names.STEP, np.array([finding.since_s]))
        event, value = event_at(finding.since_s, step, f"findings/{number} {finding.kind}")
        value.metadata.plugin_data.plugin_name = "text"
        value.tensor.dtype = types.DT_STRING
        # TensorBoard renders Markdown, so the job's names go in a block of code.
        text = textwrap.indent(re.sub(r"\r\n?", "\n", describe_finding(finding)), "    ")
        value.tensor.string_val.append(text.encode(errors="replace"))
        writer.write(event.SerializeToString())
