"""Models built or loaded in a loop leave memory behind."""

from __future__ import annotations

from mlwatch.diagnosis.case import Case, describe_rise
from mlwatch.diagnosis.trend import LEAST_RISE, overall_growth

LEAST_MODELS = 4
LEAST_UNEVEN_RISE = 4 * LEAST_RISE


def check(case: Case) -> None:
    evidence, pool = case.evidence, case.fastest_pool()
    builders = evidence.lasting_activity("model", LEAST_MODELS, by_subject=False)
    kept = [grower for grower in case.unclaimed() if "models" in grower.growing]
    kept = [g for g in kept if not g.is_filling and (pool.growth or g.rise("bytes") > LEAST_RISE)]
    case.claim(kept)
    for group in case.by_cause(kept):
        about = case.about(group)
        about["sites"] = about["sites"] or [each.site for each in builders[:1]]
        case.add_leak(
            "model-accumulation",
            pool,
            since=group[0].start,
            summary=f"{group[0].last.path} keeps every model that the loop makes.",
            evidence=describe_rise(group, "models", "Models")
            + describe_rise(group[:1], "bytes", "Memory"),
            fix="Keep only the results: a History or a callback refers to its whole model. "
            "Save the weights that you need to disk.",
            **about,
        )
    if kept or not builders:
        return
    if pool.growth is None:
        pool.growth = overall_growth(pool.held, evidence.span, LEAST_UNEVEN_RISE)
    if pool.growth and case.unexplained(pool) > pool.growth.rate / 2:
        case.add_leak(
            "model-accumulation",
            pool,
            since=builders[0].records[0].t,
            summary="Each model that the loop builds leaves memory behind in the framework.",
            evidence=[f"{builders[0].count} models were built, and no variable keeps them."],
            sites=[builders[0].site],
            fix="Call keras.backend.clear_session() before each model, or run each in a process "
            "of its own.",
            remedy="clear-session",
        )
