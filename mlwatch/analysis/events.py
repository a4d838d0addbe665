"""What happened during a recording, one line an event."""

from __future__ import annotations

import math
import shlex
import time
from dataclasses import dataclass

from mlwatch.analysis.figures import Unit
from mlwatch.analysis.gpus import gpus_of, why_unavailable
from mlwatch.analysis.status import remedy_title
from mlwatch.analysis.verdict import ENDINGS
from mlwatch.recording import Recording
from mlwatch.recording.naming import part_name
from mlwatch.recording.records import Clock, End, Note, Notice, ProbeStatus, RemedyEvent, Runtime
from mlwatch.units import format_bytes

MEASURED: tuple[tuple[str, str, Unit], ...] = (
    ("rss", "RSS", "bytes"),
    ("rss_peak", "RSS, peak", "bytes"),
    ("line_peak", "Peak of one line", "bytes"),
    ("gpu", "GPU memory", "bytes"),
    ("gpu_peak", "GPU memory, peak", "bytes"),
    ("gpu_reserved", "GPU memory, reserved", "bytes"),
    ("growth_per_step", "Growth per step", "bytes"),
    ("step_s", "Step time", "seconds"),
)
TOGETHER_S = 2.0
Effect = tuple[str, Unit, float | None, float | None, float | None]


@dataclass(frozen=True)
class Event:
    t: float
    kind: str
    text: str


def events_of(recording: Recording, start: float = -math.inf) -> list[Event]:
    """Of the whole job. What several ranks say at about the same time is one event."""
    watched = recording.processes()
    events = [] if recording in watched else _own_events(recording, start)
    said = [(event, part) for part in watched for event in _own_events(part, start - TOGETHER_S)]
    latest: dict[tuple[str, str], float] = {}
    groups: dict[tuple[float, str, str], list[Recording]] = {}
    for event, part in sorted(said, key=lambda pair: pair[0].t):
        what = event.kind, event.text
        if event.t - latest.get(what, -math.inf) > TOGETHER_S:
            latest[what] = event.t
        groups.setdefault((latest[what], *what), []).append(part)
    for (t, kind, text), parts in groups.items():
        names = list(dict.fromkeys(map(part_name, parts)))
        is_all = len(names) > 1 and set(parts) == set(recording.ranks())
        who = "all ranks" if is_all else ", ".join(names)
        events += [Event(t, kind, f"{text} ({who})")] if t >= start else []
    return sorted(set(events) if watched else events, key=lambda event: event.t)


def _own_events(recording: Recording, start: float) -> list[Event]:
    events = [
        Event(probe.t, "probe", _joined(probe.state, probe.reason, probe.hint))
        for probe in recording.records(ProbeStatus, start)
    ]
    events += [
        Event(clock.t, "steps", f"Counted by: {clock.name}")
        for clock in recording.records(Clock, start)
    ]
    events += [
        Event(event.t, "remedy", remedy_outcome(event))
        for event in recording.records(RemedyEvent, start)
    ]
    events += [Event(note.t, "note", note.text) for note in recording.records(Note, start)]
    events += [
        Event(notice.t, "notice", notice.text) for notice in recording.records(Notice, start)
    ]
    events += [
        Event(end.t, "end", end.detail or f"{ENDINGS[end.how]}.")
        for end in recording.records(End, start)
    ]
    return events


def remedy_outcome(event: RemedyEvent) -> str:
    if event.after:
        return _joined(f"{remedy_title(event.remedy)} measured", event.effect)
    return _joined(f"{remedy_title(event.remedy)} {event.state}", event.detail)


def latest_remedy_events(recording: Recording) -> dict[str, RemedyEvent]:
    return {event.remedy: event for event in recording.records(RemedyEvent)}


def before_and_after(event: RemedyEvent | None) -> list[Effect]:
    """Each measured figure: its label and unit, then before, after and the change."""
    if event is None or event.state != "applied":
        return []
    effects: list[Effect] = []
    for field, label, unit in MEASURED:
        before, after = getattr(event.before, field, None), getattr(event.after, field, None)
        no_spike = field == "line_peak" and not before and not after
        if (before, after) != (None, None) and not no_spike:
            change = None if before is None or after is None else after - before
            effects.append((label, unit, before, after, change))
    return effects


def facts_of(recording: Recording) -> list[tuple[str, str]]:
    header, runtime, end = recording.header, recording.latest(Runtime), recording.latest(End)
    memory = header.machine_memory and format_bytes(header.machine_memory)
    machine = header.cpu, header.cores and f"{header.cores} cores", memory
    facts = [
        ("Command", shlex.join(header.cmdline)),
        ("Host", header.host),
        ("Recorded from", time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(header.started_at))),
        ("File", recording.path),
        ("Python", runtime and runtime.python),
        *(runtime.frameworks.items() if runtime else ()),
        ("System", header.system),
        ("Machine", ", ".join(map(str, filter(None, machine)))),
        *((gpu.label or "GPU", gpu.name) for gpu in gpus_of(recording)),
        *((gpu.label or "GPU", why_unavailable(gpu)) for gpu in gpus_of(recording)),
        *(("Last stack", f"{s.file}:{s.line} {s.function}") for s in (end.stack if end else ())),
    ]
    return [(name, str(value)) for name, value in facts if value]


def _joined(lead: str, *details: str | None) -> str:
    rest = " ".join(filter(None, details))
    return f"{lead}: {rest}" if rest else lead
