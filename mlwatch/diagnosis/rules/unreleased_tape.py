"""GradientTapes, or tensors with a grad_fn, pile up or keep recording."""

from __future__ import annotations

from mlwatch.diagnosis.case import Case, describe_rise
from mlwatch.diagnosis.growers import Grower
from mlwatch.diagnosis.trend import steady_growth
from mlwatch.recording import names

# The figure, its name, the summary, and the fix.
_FORMS = (
    (
        "tapes",
        "Live tapes",
        "{} keeps the gradient tapes of past steps, with all that they recorded.",
        "Keep the gradients or the numbers that you need, and not the tape.",
    ),
    (
        "graph_tensors",
        "Tensors with a grad_fn",
        "{} keeps tensors from past steps, and with them their autograd graphs.",
        "Store .item() for a number, or .detach() for a tensor. Evaluate under torch.no_grad().",
    ),
    (
        "graph_nodes",
        "Autograd nodes (a lower bound)",
        "{} chains each step's autograd graph onto the last, so none is ever freed.",
        "Use .item() or .detach() on what is added in, or do it under torch.no_grad().",
    ),
)
FIGURES = frozenset(form[0] for form in _FORMS)


def _outer_form(grower: Grower) -> str | None:
    return next((figure for figure, *_ in _FORMS if figure in grower.growing), None)


def check(case: Case) -> None:
    suspects = [grower for grower in case.unclaimed() if grower.growing & FIGURES]
    # A model that is kept may have a graph inside. The model is then the fault.
    suspects = [grower for grower in suspects if "models" not in grower.growing]
    suspects.sort(key=lambda grower: -sum(grower.rate(figure) for figure in FIGURES))
    case.claim(suspects)
    groups = case.by_cause(suspects)
    for group in groups:
        figure, what, summary, fix = next(f for f in _FORMS if f[0] == _outer_form(group[0]))
        if group[0].is_filling:
            summary = "{} keeps the graphs of past steps, until it reaches its bound."
        case.add_leak(
            "unreleased-tape",
            case.fastest_pool(),
            since=group[0].start,
            severity="info" if group[0].is_filling else "warning",
            summary=summary.format(group[0].last.path),
            evidence=describe_rise(group, figure, what),
            fix=fix,
            cause="kept-graphs",
            **case.about(group),
        )
    if not groups:
        _check_unheld(case)


def _check_unheld(case: Case) -> None:
    evidence, pool = case.evidence, case.fastest_pool()
    old = evidence.lasting_activity("old-tape", least=4)
    holders = [h for census in evidence.censuses[-1:] for h in census.holders if h.tapes]
    if old and pool.growth and case.unexplained(pool) > pool.growth.rate / 2:
        case.add_leak(
            "unreleased-tape",
            pool,
            since=old[0].records[0].t,
            summary="One gradient tape goes on recording, step after step.",
            evidence=[f"The same tape has recorded for {old[0].highest('steps'):,.0f} steps."],
            sites=[old[0].site],
            holder=max((h.path for h in holders), key=len, default=None),
            fix="Open a new GradientTape for each step, around that step alone.",
        )
        return
    tapes = evidence.recording.series(names.TAPES)
    trend = steady_growth(tapes, evidence.span, least_rise=20, least_rate=0)
    if trend and not any(grower.last.tapes for grower in evidence.growers):
        case.add_leak(
            "unreleased-tape",
            pool,
            since=trend.since,
            summary="Gradient tapes pile up, in a holder that was not found.",
            evidence=[f"Live tapes went from {trend.first:,.0f} to {trend.last:,.0f}."],
            fix="Look for whatever keeps a persistent tape, or one whose gradient is never taken.",
        )
