"""The private memory of child processes, such as loader workers, grows."""

from __future__ import annotations

from typing import Any

from mlwatch.diagnosis.case import Case, describe_growth, describe_rise
from mlwatch.diagnosis.evidence import Evidence
from mlwatch.recording.records import Census, Children, Holder
from mlwatch.units import format_bytes

LEAST_SHARE = 0.25
MANY_OBJECTS = 10_000


def _inherited(evidence: Evidence, rise: float) -> Holder | None:
    """A container of Python objects that is large enough for copying it to explain the rise."""
    censuses = [census for census in evidence.recording.records(Census) if census.worker]
    holders = censuses[-1].holders if len(censuses) >= 3 else []
    large = [
        h for h in holders if (h.items or 0) >= MANY_OBJECTS and h.bytes - h.tensor_bytes > rise / 2
    ]
    return max(large, key=lambda holder: holder.bytes, default=None)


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
    fix = "Look for native buffers or handles that the dataset opens and never closes."
    if holders:
        group = case.by_cause(holders)[0]
        lines = describe_rise(group, "bytes", "In one worker, memory") + lines
        about = case.about(group) | {"pid": group[0].worker}
        summary = f"Each worker fills its own copy of {group[0].last.path}."
        fix = (
            "Return each sample without storing it, or bound the cache, or fill it before forking."
        )
    elif shared := _inherited(evidence, trend.rise / count):
        about = {"holder": shared.path}
        size = format_bytes(shared.bytes)
        lines.append(
            f"No variable grows in them, but {shared.path} has {shared.items:,} objects, {size}."
        )
        summary = f"Each worker is likely copying {shared.path} from its parent, by reading it."
        fix = "Keep it in a NumPy array or a tensor: reading a Python object writes to its page."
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
