"""The one line that sums a job up, the same in the window, the terminal and the reports."""

from __future__ import annotations

import signal
from typing import NamedTuple

from mlwatch.diagnosis import Diagnosis
from mlwatch.diagnosis.postmortem import PostMortem, death_of
from mlwatch.recording import Recording
from mlwatch.recording.records import End, ProbeStatus
from mlwatch.report import Report

ENDINGS = {
    "detached": "mlwatch detached, and left the job running",
    "exited": "The job exited",
    "crashed": "The job crashed",
    "killed": "The job was killed",
    "out-of-memory": "The job ran out of memory",
    "gone": "The job ended, and the system did not say how",
}
_ASKED_TO_STOP = (1, 2, 15)  # SIGHUP, SIGINT and SIGTERM, also when read on Windows


class Verdict(NamedTuple):
    """A verdict's text and tone: `critical`, `warning`, `healthy`, or `muted` for no verdict."""

    text: str
    tone: str


def verdict_of(recording: Recording, diagnosis: Diagnosis, *, live: bool = False) -> Verdict:
    is_silent = live and any(map(_is_silent, recording.processes() or [recording]))
    return _sum_up(diagnosis, death_of(recording), live=live, is_silent=is_silent)


def verdict_of_report(report: Report) -> Verdict:
    verdict = _sum_up(report, report.post_mortem, live=False, is_silent=False)
    # mlwatch may have been killed together with the job, as a whole container is.
    if verdict.tone == "healthy" and report.ended == "unfinished":
        return Verdict("Healthy until the recording stops; what came after is not known", "muted")
    return verdict


def _sum_up(
    judged: Diagnosis | Report, death: PostMortem | None, *, live: bool, is_silent: bool
) -> Verdict:
    """Choose the verdict. A dead or frozen job is never healthy, whatever its series show."""
    if died := failure_of(death):
        return Verdict(died, "critical")
    if alarm := next((finding for finding in judged.findings if finding.is_alarm), None):
        return Verdict(judged.verdict, alarm.severity)
    if is_silent:
        return Verdict("Not answering", "warning")
    if judged.state == "looking" and not live and not judged.checked:
        return Verdict("Too short to judge", "muted")
    return Verdict(judged.verdict, "healthy" if judged.state == "healthy" else "muted")


def _is_silent(process: Recording) -> bool:
    probe = process.latest(ProbeStatus)
    return bool(probe and probe.state == "unresponsive" and not process.latest(End))


def failure_of(death: PostMortem | None) -> str | None:
    """Describe how the job died, or return None if that is unknown or it was asked to stop."""
    if death is None or death.how == "gone" or death.signal in _ASKED_TO_STOP:
        return None
    return describe_end(death)


def describe_end(end: End | PostMortem) -> str:
    text = ENDINGS[end.how]
    if end.signal:
        return f"{text} ({signal_name(end.signal)})"
    return text if end.exit_code is None else f"{text} (exit code {end.exit_code})"


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
