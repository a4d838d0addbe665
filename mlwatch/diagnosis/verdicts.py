"""Word the verdict: the one line that sums up a diagnosis."""

from __future__ import annotations

from mlwatch.diagnosis import hang, non_finite_loss
from mlwatch.diagnosis.cycles import stretch_now
from mlwatch.diagnosis.evidence import Evidence
from mlwatch.diagnosis.findings import MEMORY_LIMITS, Finding
from mlwatch.diagnosis.spans import was_probed
from mlwatch.diagnosis.thresholds import HANG_STEPS, SHORTEST_S
from mlwatch.units import format_bytes, format_seconds

_ACRONYMS = ("cpu", "gc", "gpu")
# For the kinds whose names do not read well as a headline.
_HEADLINES = {
    "unreleased-tape": "Autograd graphs or tapes kept",
    "unreturned-memory": "Freed memory not returned",
    "low-headroom": "Close to the memory limit",
    "eager-step": "Uncompiled training step",
    "straggler": "Slowing the other ranks",
}


def _headline(kind: str) -> str:
    first, *rest = kind.split("-")
    words = [first.upper() if first in _ACRONYMS else first.title(), *rest]
    return _HEADLINES.get(kind, " ".join(words))


def verdict_on(alarm: Finding, findings: list[Finding]) -> str:
    if alarm.kind == hang.KIND:
        place = f" at {alarm.place}" if alarm.place else ""
        return f"Hung for {format_seconds(alarm.until_s - alarm.since_s)}{place}"
    if alarm.kind == non_finite_loss.KIND:
        return "The loss is NaN or infinite"
    forecast = alarm.forecast
    if forecast and forecast.limit not in MEMORY_LIMITS:
        return f"Leaking {forecast.limit}, none left in about {format_seconds(forecast.seconds)}"
    if not alarm.bytes_per_hour or alarm.kind == "retracing":
        place = f" at {alarm.place}" if alarm.place else ""
        return _headline(alarm.kind) + place
    # The forecast is for all the leaks of that memory, so the rate is too.
    rate = sum(
        each.bytes_per_hour or 0
        for each in findings
        if each.is_alarm and (each is alarm or (forecast and each.forecast == forecast))
    )
    verdict = f"Leaking {format_bytes(rate)}/h"
    if forecast:
        verdict += f", out of memory in about {format_seconds(forecast.seconds)}"
    return verdict


def why_not_healthy(evidence: Evidence) -> str | None:
    """Return why the job cannot be called "Healthy" yet, or None if it can.

    That verdict needs enough steps, and a job that makes progress or is plainly idle.
    """
    recording, last = evidence.recording, evidence.steps.last
    stretch = stretch_now(recording)
    if not was_probed(recording) or (stretch and stretch.doing == "idle"):
        return None
    if last is None:  # with no framework, there are none to wait for
        return "No step seen yet" if evidence.runtime.frameworks else None
    if not evidence.has_enough_steps:
        return "Too few steps to judge yet"
    silence = evidence.span.end - last[0]
    if stretch is None and silence > max(SHORTEST_S, HANG_STEPS * last[1]):
        return f"No step for {format_seconds(silence)}"
    return None
