"""Ops keep being added to a live tf.Graph."""

from __future__ import annotations

from mlwatch.diagnosis.case import Case
from mlwatch.diagnosis.trend import steady_growth
from mlwatch.recording import names
from mlwatch.units import format_seconds

LEAST_OPS = 20


def check(case: Case) -> None:
    evidence = case.evidence
    series = evidence.recording.series(names.GRAPH_OPS)
    trend = steady_growth(series, evidence.span, least_rise=LEAST_OPS, least_rate=0)
    pace = trend and evidence.steps_per_second(trend.start)
    # A graph that grows with no step in between is still being built.
    if trend is None or not pace:
        return
    builders = evidence.activity("ops", trend.start)
    holders = [grower for grower in case.unclaimed() if "graph_ops" in grower.growing]
    case.claim(holders)
    first, last = (series.at(t) or trend.first for t in (trend.start, trend.end))
    case.add_leak(
        "graph-growth",
        evidence.host,
        since=trend.since,
        summary="The loop keeps adding ops to a TensorFlow graph.",
        evidence=[
            f"The graph went from {first:,.0f} to {last:,.0f} ops in "
            f"{format_seconds(trend.end - trend.start)}, {trend.rate / pace:.1f} a step."
        ],
        sites=[each.site for each in builders[:4] if each.count >= builders[0].count / 10],
        holder=holders[0].last.path.replace("._graph", ".graph") if holders else None,
        fix="Build these ops once, before the loop, and only run them inside it. "
        "graph.finalize() turns any that remain into an error.",
    )
