"""The ranks or programs of a job, side by side."""

from __future__ import annotations

import signal
from collections.abc import Sequence
from dataclasses import dataclass

from mlwatch.analysis.figures import Unit
from mlwatch.analysis.gpus import gpu_memory
from mlwatch.diagnosis import Finding
from mlwatch.diagnosis.pace import typical_step
from mlwatch.diagnosis.straggler import sync_share
from mlwatch.recording import Recording, names
from mlwatch.recording.naming import job_name
from mlwatch.recording.postmortem import post_mortem
from mlwatch.recording.records import End, ProbeStatus, Profile

RECENT_S = 30.0
LEAST_SAMPLES = 40
COLUMNS: tuple[tuple[str, Unit], ...] = (
    ("RSS", "bytes"),
    ("Workers", "bytes"),
    ("GPU", "bytes"),
    ("Step", "seconds"),
    ("Sync", "percent"),
)
_NOT_IN = {"connecting": "connecting", "unresponsive": "silent", "unavailable": "no probe"}


@dataclass(frozen=True)
class RankRow:
    """`figures` go with COLUMNS. `state` is its worst fault, or what limits the view of it."""

    pid: int
    rank: int | None
    figures: tuple[float | None, ...]
    state: str
    tone: str
    program: str | None = None  # its name, where it is no rank


def has_failed(end: End | None) -> bool:
    calm = end is None or end.how in ("detached", "gone")
    return not (calm or (end and end.how == "exited" and not end.exit_code))


def first_to_fail(recording: Recording) -> Recording | None:
    """The others then fail for want of it, or are stopped by the launcher."""
    ends = [(part, end) for part in recording.ranks() if (end := part.latest(End))]

    def last_seen(part: Recording, end: End) -> tuple[bool, float]:
        stopped_by_launcher = end.how == "killed" and end.signal == signal.SIGTERM
        return stopped_by_launcher, (part.series(names.RSS).last or (end.t,))[0]

    failed = [(part, end) for part, end in ends if has_failed(end)]
    return min(failed, key=lambda pair: last_seen(*pair))[0] if failed else None


def failed_part(recording: Recording) -> Recording | None:
    """The rank or program whose end explains how the job ended, if one does."""
    end, programs = recording.latest(End), recording.programs()
    if end is None or end.how == "detached":
        return None
    if has_failed(end) and (rank := first_to_fail(recording)):
        return rank
    # A script often hides a crash, as in `python train.py | tee log`, and lets a helper fail.
    suspects = [part for part in programs if len(part.series(names.STEP))] or [recording.main]
    suspects = programs[-1:] + suspects[::-1] if has_failed(end) else suspects[::-1]
    dead = (part for part in suspects if part.is_program and post_mortem(part))
    return max(dead, key=lambda part: has_failed(part.latest(End)), default=None)


def rank_rows(recording: Recording, findings: Sequence[Finding]) -> list[RankRow]:
    states = (part.latest(ProbeStatus) for part in recording.ranks())
    # A dropped connection to another machine is noted once, and holds for every rank.
    cut = next((s for s in states if s and s.state == "connecting" and s.reason), None)
    return [
        RankRow(
            part.header.pid,
            part.rank,
            _figures(part),
            *_state(part, findings, cut),
            program=job_name(part.header) if part.is_program else None,
        )
        for part in recording.processes()
    ]


def first_heading(rows: Sequence[RankRow]) -> str:
    return "Process" if any(row.program for row in rows) else "Rank"


def used_columns(rows: Sequence[RankRow]) -> list[int]:
    """Those of COLUMNS that some rank has a figure in."""
    return [n for n in range(len(COLUMNS)) if any(row.figures[n] is not None for row in rows)]


def _figures(part: Recording) -> tuple[float | None, ...]:
    rss, workers = (part.series(name).last for name in (names.RSS, names.CHILDREN))
    start = part.duration_s - RECENT_S
    share = None if part.is_program else sync_share(part.records(Profile, start), LEAST_SAMPLES)
    return (
        rss[1] if rss else None,
        workers[1] if workers else None,
        gpu_memory(part),
        typical_step(part, start),
        None if share is None else 100 * share,
    )


def _state(
    part: Recording, findings: Sequence[Finding], cut: ProbeStatus | None
) -> tuple[str, str]:
    end, probe = part.latest(End), cut or part.latest(ProbeStatus)
    if end and has_failed(end):
        return end.how, "critical"
    for finding in findings:
        is_shared = part.rank in finding.ranks and not part.is_program
        if finding.is_alarm and (finding.pid == part.header.pid or is_shared):
            return "leaking" if finding.bytes_per_hour else finding.kind, finding.severity
    if end and end.how != "detached":
        return "ended", "muted"
    if probe and probe.state in _NOT_IN:
        return _NOT_IN[probe.state], "muted" if probe.state == "connecting" else "warning"
    return "", "muted"
