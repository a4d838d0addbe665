"""The ranks or programs of a job, side by side."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from mlwatch.diagnosis import Finding
from mlwatch.diagnosis.pace import typical_step
from mlwatch.diagnosis.postmortem import has_failed
from mlwatch.diagnosis.straggler import sync_share
from mlwatch.recording import Recording, names
from mlwatch.recording.gpus import gpu_memory
from mlwatch.recording.naming import job_name, own_host
from mlwatch.recording.records import End, ProbeStatus, Profile
from mlwatch.units import Unit

RECENT_S = 30.0
LEAST_SAMPLES = 40
COLUMNS: tuple[tuple[str, Unit], ...] = (
    ("RSS", "bytes"),
    ("Workers", "bytes"),
    ("GPU", "bytes"),
    ("Step", "seconds"),
    ("Sync", "percent"),
)
_NOT_IN = {
    "connecting": "connecting",
    "unresponsive": "not answering",
    "unavailable": "not inspected",
}


@dataclass(frozen=True)
class RankRow:
    """One rank or program in the table of processes.

    `figures` go with COLUMNS. `state` is its worst fault, or what limits mlwatch's view of it.
    """

    pid: int
    rank: int | None
    figures: tuple[float | None, ...]
    state: str
    tone: str
    program: str | None = None  # its name, where it is no rank
    host: str | None = None  # where the job spans machines


def rank_rows(recording: Recording, findings: Sequence[Finding]) -> list[RankRow]:
    states = (process.latest(ProbeStatus) for process in recording.ranks())
    # A dropped connection to another machine is noted once, and holds for every rank.
    cut = next((s for s in states if s and s.state == "connecting" and s.reason), None)
    return [
        RankRow(
            process.header.pid,
            process.rank,
            _figures(process),
            *_state(process, findings, cut),
            program=job_name(process.header) if process.is_program else None,
            host=own_host(process),
        )
        for process in recording.processes()
    ]


def first_heading(rows: Sequence[RankRow]) -> str:
    return "Process" if any(row.program for row in rows) else "Rank"


def used_columns(rows: Sequence[RankRow]) -> list[int]:
    """Return the indices of the COLUMNS in which some rank has a figure."""
    return [n for n in range(len(COLUMNS)) if any(row.figures[n] is not None for row in rows)]


def _figures(process: Recording) -> tuple[float | None, ...]:
    rss, workers = (process.series(name).last for name in (names.RSS, names.CHILDREN))
    start = process.duration_s - RECENT_S
    share = (
        None if process.is_program else sync_share(process.records(Profile, start), LEAST_SAMPLES)
    )
    return (
        rss[1] if rss else None,
        workers[1] if workers else None,
        gpu_memory(process),
        typical_step(process, start),
        None if share is None else 100 * share,
    )


def _state(
    process: Recording, findings: Sequence[Finding], cut: ProbeStatus | None
) -> tuple[str, str]:
    end, probe = process.latest(End), cut or process.latest(ProbeStatus)
    if end and has_failed(end):
        return end.how, "critical"
    for finding in findings:
        is_shared = process.rank in finding.ranks and not process.is_program
        if finding.is_alarm and (finding.pid == process.header.pid or is_shared):
            return "leaking" if finding.bytes_per_hour else finding.kind, finding.severity
    if end and end.how != "detached":
        return "ended", "muted"
    if probe and probe.state in _NOT_IN:
        return _NOT_IN[probe.state], "muted" if probe.state == "connecting" else "warning"
    return "", "muted"
