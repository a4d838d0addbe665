"""One offline page. The template escapes all text, and its policy lets only our script run."""

from __future__ import annotations

import base64
import hashlib
from importlib import resources
from typing import BinaryIO

import jinja2
import msgspec
from markupsafe import Markup

from mlwatch.analysis.finding_text import excerpt_of
from mlwatch.analysis.verdict import failure
from mlwatch.export import plots, wording
from mlwatch.export.selection import Selection, as_event
from mlwatch.report import Report
from mlwatch.units import format_bytes, format_seconds

MOST_EVENTS = 200


def _resource(name: str) -> str:
    return resources.files("mlwatch.resources").joinpath(name).read_text("utf-8")


def _tiles(report: Report) -> list[tuple[str, str | None]]:
    memory, steps = report.memory, report.steps
    change = None
    if memory.rss_start is not None and memory.rss_end is not None:
        change = format_bytes(memory.rss_end - memory.rss_start, signed=True)
    return [
        ("Duration", format_seconds(report.duration_s)),
        ("Steps", None if steps.count is None else f"{steps.count:,}"),
        ("Step time", None if steps.typical_s is None else format_seconds(steps.typical_s)),
        ("Peak RSS", None if memory.rss_peak is None else format_bytes(memory.rss_peak)),
        ("RSS change", change),
    ]


def _tone(report: Report) -> str:
    if failure(report.post_mortem):
        return "critical"
    if alarms := {finding.severity for finding in report.findings if finding.is_alarm}:
        return "critical" if "critical" in alarms else "warning"
    return "healthy" if report.state == "healthy" else "unknown"


def write(selection: Selection, file: BinaryIO) -> None:
    report, recording = selection.report, selection.recording
    in_range = (record for record in recording.all_records() if selection.includes(record.t))
    events = list(map(selection.attributed, filter(None, map(as_event, in_range))))
    tracks = plots.tracks(selection)
    data = {
        "start": selection.start,
        "end": selection.end,
        "tracks": tracks,
        "findings": [
            {"kind": f.kind, "severity": f.severity, "since": f.since_s, "until": f.until_s}
            for f in selection.findings
        ],
        "events": [event._asdict() for event in events[-MOST_EVENTS:]],
    }
    script = _resource("report.js")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    page = environment.from_string(_resource("report.html")).render(
        report=report,
        selection=selection,
        wording=wording,
        tone=_tone(report),
        tiles=_tiles(report),
        findings=[(finding, excerpt_of(recording, finding)) for finding in selection.findings],
        events=events[-MOST_EVENTS:],
        events_left_out=len(events) > MOST_EVENTS,
        has_plots=bool(tracks),
        bucket_s=(selection.end - selection.start) / plots.BUCKETS
        if any(line.count for track in tracks for line in track.lines)
        else None,
        format_seconds=format_seconds,
        style=Markup(_resource("report.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # With no "<" in it, nothing in the data can close its script element.
        data=Markup(msgspec.json.encode(data).decode().replace("<", "\\u003c")),
    )
    file.write(page.encode(errors="replace"))
