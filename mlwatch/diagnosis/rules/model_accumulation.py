"""Models built or loaded in a loop leave memory behind."""

from __future__ import annotations

from typing import Any

from mlwatch.diagnosis.case import Case, describe_rise
from mlwatch.diagnosis.evidence import Evidence, Repeated
from mlwatch.diagnosis.growers import LEAST_CENSUSES
from mlwatch.diagnosis.pools import Pool
from mlwatch.diagnosis.trend import LEAST_RISE
from mlwatch.recording import names
from mlwatch.units import format_bytes

LEAST_MODELS = 4
LEAST_SWING = 4 * LEAST_RISE


def check(case: Case) -> None:
    evidence, pool = case.evidence, case.fastest_pool()
    builders = evidence.lasting_activity("model", LEAST_MODELS, by_subject=False)
    kept = [grower for grower in case.unclaimed() if "models" in grower.growing]
    kept = [g for g in kept if pool.growth or g.rise("bytes") > LEAST_RISE]
    case.claim(kept)
    for group in case.by_cause(kept):
        about = case.about(group)
        about["sites"] = about["sites"] or [each.site for each in builders[:1]]
        case.add_leak(
            "model-accumulation",
            pool,
            since=group[0].start,
            severity="info" if group[0].is_filling else "warning",
            summary=f"{group[0].last.path} keeps every model that the loop makes.",
            evidence=describe_rise(group, "models", "Models")
            + describe_rise(group[:1], "bytes", "Memory"),
            fix="Keep only the results: a History or a callback refers to its whole model. "
            "Save the weights that you need to disk.",
            **about,
        )
    if builders and not kept:
        _check_unheld(case, pool, builders[0])


def _swing(evidence: Evidence, pool: Pool) -> float:
    """TensorFlow's allocator hides the swings from RSS, once it has grown to fit them."""
    series = (pool.held, pool.live, evidence.recording.series(names.TF_CPU_LIVE))
    spans = (each.buckets(evidence.recent_start, evidence.span.end, 1) for each in series)
    return max((float(span.high[0] - span.low[0]) for span in spans if len(span)), default=0)


def _check_unheld(case: Case, pool: Pool, builder: Repeated) -> None:
    evidence = case.evidence
    roots = ([h for h in census.holders if h.parent is None] for census in evidence.censuses)
    held = max((sum(holder.models for holder in each) for each in roots), default=0)
    if held >= LEAST_MODELS and len(evidence.censuses) < LEAST_CENSUSES:
        return  # a variable may be gathering them, and it is too soon to tell
    alive, swing = int(builder.highest("alive")), _swing(evidence, pool)
    # A model that a variable holds may have a model or two inside.
    lingering = alive >= 2 * held + LEAST_MODELS and swing >= LEAST_SWING
    lines = [f"{builder.count} models were built here, and variables held at most {held}."]
    if lingering:
        lines.append(f"Up to {alive} were alive at once, waiting for a full garbage collection.")
    fields: dict[str, Any] = {
        "since": builder.records[0].t,
        "sites": [builder.site],
        "fix": "Call keras.backend.clear_session() before each model, or run each in a process "
        "of its own.",
        "cause": "dropped-models",
    }
    if pool.growth and case.unexplained(pool) > pool.growth.rate / 2:
        summary = "Each model that the loop builds leaves memory behind."
        case.add_leak("model-accumulation", pool, summary=summary, evidence=lines, **fields)
    elif lingering:
        lines.append(f"Memory varied by {format_bytes(swing)}, so far with no steady growth.")
        summary = "Finished models stay in memory long after the loop has dropped them."
        case.add("model-accumulation", summary=summary, evidence=lines, **fields)
