"""The one line that sums a job up, the same in the window, the terminal and the reports."""

from __future__ import annotations

import signal
from typing import NamedTuple

from msgspec.structs import replace

from mlwatch.analysis.ranks import failed_part
from mlwatch.diagnosis import Diagnosis
from mlwatch.recording import Recording
from mlwatch.recording.naming import part_title
from mlwatch.recording.postmortem import PostMortem, post_mortem
from mlwatch.recording.records import End, ProbeStatus

ENDINGS = {
    "detached": "mlwatch detached, and left the job running",
    "exited": "The job exited",
    "crashed": "The job crashed",
    "killed": "The job was killed",
    "out-of-memory": "The job ran out of memory",
    "gone": "The job ended, and the system did not say how",
}
TOO_SHORT = "Too short to judge"
_ASKED_TO_STOP = (1, 2, 15)  # SIGHUP, SIGINT and SIGTERM, also when read on Windows


class Verdict(NamedTuple):
    """`tone` is `critical`, `warning`, `healthy`, or `muted` where there is no verdict."""

    text: str
    tone: str


def verdict_of(recording: Recording, diagnosis: Diagnosis, *, live: bool = False) -> Verdict:
    """A job that has died or is frozen is not called healthy, whatever its series look like."""
    if died := failure(death_of(recording)):
        return Verdict(died, "critical")
    if alarm := next((finding for finding in diagnosis.findings if finding.is_alarm), None):
        return Verdict(diagnosis.verdict, alarm.severity)
    if live and any(map(_is_silent, recording.processes() or [recording])):
        return Verdict("Not answering", "warning")
    if diagnosis.state == "looking" and not live:
        return Verdict(TOO_SHORT, "muted")
    return Verdict(diagnosis.verdict, "healthy" if diagnosis.state == "healthy" else "muted")


def _is_silent(part: Recording) -> bool:
    probe = part.latest(ProbeStatus)
    return bool(probe and probe.state == "unresponsive" and not part.latest(End))


def death_of(recording: Recording) -> PostMortem | None:
    failed = failed_part(recording) or recording
    death = post_mortem(failed)
    if death and failed.is_program and len(recording.processes()) > 1:
        return replace(death, detail=f"{part_title(failed)}: {death.detail}")
    return death


def failure(death: PostMortem | None) -> str | None:
    """How the job died, unless that is unknown or it was asked to stop."""
    if death is None or death.how == "gone" or death.signal in _ASKED_TO_STOP:
        return None
    return describe_end(death)


def describe_end(end: End | PostMortem) -> str:
    text = ENDINGS[end.how]
    if end.signal:
        return f"{text} ({_signal_name(end.signal)})"
    return text if end.exit_code is None else f"{text} (exit code {end.exit_code})"


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
