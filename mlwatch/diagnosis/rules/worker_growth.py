"""The private memory of child processes, such as loader workers, grows."""

from __future__ import annotations

from typing import Any

from mlwatch.diagnosis.case import Case, describe_growth, describe_rise
from mlwatch.recording.records import Children

LEAST_SHARE = 0.25


def check(case: Case) -> None:
    evidence = case.evidence
    trend, children = (
        evidence.children_growth,
        evidence.recording.records(Children, end=evidence.span.end),
    )
    if trend is None or not children:
        return
    count = max(len(children[-1].private), 1)
    lines = [describe_growth(f"The private memory of {count} child processes", trend)]
    holders = [
        g for g in evidence.worker_growers if g.rate("bytes") * count > LEAST_SHARE * trend.rate
    ]
    about: dict[str, Any] = {}
    summary = "The job's child processes keep growing, and no holder was found in them."
    fix = (
        "If the dataset is a large list or dict, each worker copies it page by page as it reads: "
        "keep it in a NumPy array or a tensor."
    )
    if holders:
        group = case.by_cause(holders)[0]
        lines = describe_rise(group, "bytes", "In one worker, memory") + lines
        about = case.about(group) | {"pid": group[0].worker}
        summary = f"Each worker fills its own copy of {group[0].last.path}."
        fix = (
            "Return each sample without storing it, or bound the cache, or fill it before forking."
        )
    case.add_leak(
        "worker-growth",
        evidence.host,
        since=trend.since,
        trend=trend,
        rate=trend.rate,
        severity="info" if holders and holders[0].is_filling else "warning",
        summary=summary,
        evidence=lines,
        fix=fix,
        **about,
    )
