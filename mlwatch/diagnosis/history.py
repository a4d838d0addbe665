"""Every alarm of a run: those that stand, and those that were raised and have ended."""

from __future__ import annotations

from typing import Literal

import msgspec

from mlwatch.diagnosis.findings import Finding
from mlwatch.diagnosis.ranks import process_of
from mlwatch.recording import Recording
from mlwatch.recording.records import Alarm
from mlwatch.recording.storage.codec import storable

NO_LONGER_SEEN = "It is no longer seen."


class Episode(msgspec.Struct, frozen=True, kw_only=True):
    """One alarm from start to end. While it lasts, `until_s` and `ended_because` are None."""

    kind: str
    severity: Literal["info", "warning", "critical"]  # the highest that it has had
    since_s: float
    until_s: float | None
    summary: str
    ended_because: str | None
    fix: str
    pid: int
    ranks: list[int]
    device: str
    file: str | None
    line: int | None
    holder: str | None


def pair_up(
    recording: Recording, alarms: list[Alarm], findings: list[Finding]
) -> tuple[dict[str, Finding], list[Finding]]:
    """Match alarms to findings. Return each alarm's finding by its id, and the new findings."""
    paired: dict[str, Finding] = {}
    left = [finding for finding in findings if finding.is_alarm]
    # A holder may be found only after the alarm, or be missed by one census.
    for must_agree in (True, False):
        for alarm in (each for each in alarms if each.id not in paired):
            for finding in left:
                is_unknown = None in (alarm.holder, finding.holder) and not must_agree
                if (is_unknown or alarm.holder == finding.holder) and _is_alike(
                    recording, alarm, finding
                ):
                    paired[alarm.id] = finding
                    left.remove(finding)
                    break
    return paired, left


def _is_alike(recording: Recording, alarm: Alarm, finding: Finding) -> bool:
    """Return whether an alarm and a finding can be about the same fault.

    Any ranks match, since the worst rank changes over time. Different programs never match.
    """
    if alarm.kind != finding.kind or (alarm.device == "cpu") != (finding.device == "cpu"):
        return False
    ours = process_of(recording, msgspec.structs.replace(finding, pid=alarm.pid))
    theirs = process_of(recording, finding)
    return ours is theirs or not (ours.is_program or theirs.is_program)


def history_of(recording: Recording, findings: list[Finding]) -> list[Episode]:
    """Return every alarm of the run, oldest first.

    A recording from before alarms were stored gives only the current ones.
    """
    latest = list({alarm.id: alarm for alarm in recording.records(Alarm)}.values())
    paired, fresh = pair_up(recording, [a for a in latest if a.state != "ended"], findings)
    episodes = [_standing(finding) for finding in fresh]
    for alarm in latest:
        if finding := paired.get(alarm.id):
            severity = "critical" if alarm.severity == "critical" else finding.severity
            since = min(finding.since_s, _onset(alarm))
            episodes.append(
                msgspec.structs.replace(_standing(finding), severity=severity, since_s=since)
            )
        else:
            episodes.append(
                _past(alarm, alarm.t if alarm.state == "ended" else recording.duration_s)
            )
    return sorted(episodes, key=lambda episode: episode.since_s)


def _onset(alarm: Alarm) -> float:
    return round(max(alarm.t - alarm.age_s, 0.0), 6)


def _standing(finding: Finding) -> Episode:
    fields = {name: getattr(finding, name, None) for name in Episode.__struct_fields__}
    return msgspec.convert(storable(fields | {"until_s": None}), Episode)


def _past(alarm: Alarm, until_s: float) -> Episode:
    return Episode(
        kind=alarm.kind,
        severity=alarm.severity,
        since_s=_onset(alarm),
        until_s=until_s,
        summary=alarm.summary,
        ended_because=alarm.ended_because or NO_LONGER_SEEN,
        fix=alarm.fix,
        pid=alarm.pid,
        ranks=alarm.ranks,
        device=alarm.device,
        file=alarm.site.file if alarm.site else None,
        line=alarm.site.line if alarm.site else None,
        holder=alarm.holder,
    )
