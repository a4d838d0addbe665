"""Pure functions from a recording to findings."""

from __future__ import annotations

import dataclasses
import os

import msgspec

from mlwatch.diagnosis.case import Case
from mlwatch.diagnosis.evidence import Evidence
from mlwatch.diagnosis.findings import SEVERITIES, Diagnosis, Finding, Forecast
from mlwatch.diagnosis.leads import Leads, leads_of
from mlwatch.diagnosis.rules import RULES
from mlwatch.diagnosis.spans import spans_of, was_probed
from mlwatch.diagnosis.trend import Span
from mlwatch.recording import Recording
from mlwatch.recording.records import RemedyEvent
from mlwatch.units import format_bytes, format_seconds

__all__ = ["Diagnosis", "Finding", "Forecast", "diagnose", "diagnose_with_leads"]

# Leads are taken from windows this much shorter than findings need.
LEAD_SHARE = 0.35


def _judge(recording: Recording, span: Span) -> Case:
    case = Case(Evidence(recording, span))
    for rule in RULES if span.length >= span.shortest_s else ():
        rule.check(case)
    return case


def _checked(evidence: Evidence) -> list[str]:
    available = {
        "outside": len(evidence.host.held) > 0,
        "probe": bool(evidence.profiles),
        "census": len(evidence.censuses) >= 3,
        "steps": evidence.steps.count(evidence.span.start, evidence.span.end) >= 8,
        "tensorflow": bool(evidence.profiles) and "tensorflow" in evidence.runtime.frameworks,
        "gpu": len(evidence.pools) > 1,
    }
    return [kind for rule in RULES for kind, need in rule.kinds.items() if available[need]]


def _importance(finding: Finding) -> tuple[object, ...]:
    # A job may well be eager beside its real fault.
    lesser = finding.kind == "eager-step"
    return -SEVERITIES.index(finding.severity), lesser, -(finding.bytes_per_hour or 0)


def _as_past(finding: Finding, remedy: RemedyEvent) -> Finding:
    summary = f"No longer seen since {remedy.remedy} was {remedy.state}: {finding.summary}"
    return msgspec.structs.replace(
        finding, severity="info", summary=summary, forecast=None, remedy=None
    )


def _verdict(alarm: Finding) -> str:
    if not alarm.bytes_per_hour or alarm.kind == "retracing":
        place = f" at {os.path.basename(alarm.file)}:{alarm.line}" if alarm.file else ""
        return alarm.kind.replace("-", " ").capitalize() + place
    verdict = f"Leaking {format_bytes(alarm.bytes_per_hour)}/h"
    if alarm.forecast:
        verdict += f", out of memory in about {format_seconds(alarm.forecast.seconds)}"
    return verdict


def diagnose(recording: Recording) -> Diagnosis:
    spans = [(span, after) for span, after in spans_of(recording) if span.length >= span.shortest_s]
    if not spans:
        return Diagnosis(state="looking", verdict="Still looking")
    # Until there is enough to judge since the last remedy, the findings from before it stand.
    case = _judge(recording, spans[-1][0])
    findings = list(case.findings)
    for span, remedy in reversed(spans[:-1]):
        known = {(finding.kind, finding.holder) for finding in findings}
        earlier = _judge(recording, span).findings
        ended = [f for f in earlier if f.is_alarm and (f.kind, f.holder) not in known]
        findings += [_as_past(finding, remedy) for finding in ended if remedy]
    findings.sort(key=_importance)
    checked = _checked(case.evidence)
    if findings and findings[0].is_alarm:
        verdict = _verdict(findings[0])
        if remedy := spans[-1][1]:
            verdict = f"Checking again since {remedy.remedy} was {remedy.state}"
        return Diagnosis(state="alarm", verdict=verdict, findings=findings, checked=checked)
    if not was_probed(recording):
        verdict = "No growth seen from outside; the probe is not in"
        return Diagnosis(state="blind", verdict=verdict, findings=findings, checked=checked)
    return Diagnosis(state="healthy", verdict="Healthy", findings=findings, checked=checked)


def diagnose_with_leads(recording: Recording) -> tuple[Diagnosis, Leads]:
    span = spans_of(recording)[-1][0]
    early = dataclasses.replace(span, shortest_s=span.shortest_s * LEAD_SHARE)
    return diagnose(recording), leads_of(_judge(recording, early))
