"""Memory grows, with no holder visible from Python."""

from __future__ import annotations

from mlwatch.diagnosis.case import Case
from mlwatch.diagnosis.pools import Pool
from mlwatch.diagnosis.rules import accumulation
from mlwatch.diagnosis.trend import LEAST_RISE, rate_of
from mlwatch.recording import names
from mlwatch.recording.records import LineCost, Trace
from mlwatch.units import format_bytes

MOST_ERROR = 0.3
LEAST_UNCONFIRMED_RISE = 3 * LEAST_RISE


def is_unexplained(case: Case, pool: Pool) -> bool:
    growth, rest = pool.growth, case.unexplained(pool)
    if growth is None or rest * (growth.end - growth.start) < LEAST_RISE:
        return False
    if rest == growth.rate:
        return True
    # Beside a known leak, only live memory counts: the rest is the scatter that it causes.
    return (pool.live_rate or 0) - (growth.rate - rest) > 0.6 * growth.rate


def _leaking_line(trace: Trace | None, rate_per_step: float | None) -> LineCost | None:
    """Go down the calls, to the innermost line that leaves behind what a whole step does.

    The line with the most bytes will not do: its result may be freed by another line.
    """
    if trace is None or not trace.steps or not rate_per_step:
        return None
    expected = rate_per_step * trace.steps
    # The trace's own total is exact, where it agrees with the trend.
    target = trace.net_bytes if abs(trace.net_bytes - expected) < expected / 2 else expected
    found = None
    for _ in trace.costs:
        called = [cost for cost in trace.costs if cost.caller == (found.site if found else None)]
        errors = sorted((abs(cost.bytes - target) / target, n) for n, cost in enumerate(called))
        is_tie = len(errors) > 1 and errors[1][0] < 1.2 * errors[0][0]
        if not errors or errors[0][0] > MOST_ERROR or is_tie:
            break
        found = called[errors[0][1]]
    return found if found and not found.spans_trace else None


def check(case: Case) -> None:
    for pool in case.evidence.pools:
        if is_unexplained(case, pool) and not (
            _only_touches_pages(case, pool) or _may_be_settling(pool)
        ):
            _report(case, pool)


def _may_be_settling(pool: Pool) -> bool:
    """After a warm-up, or a deep census, RSS creeps up a little while live memory stays flat."""
    growth = pool.growth
    if pool.gpu or growth is None or growth.rise >= LEAST_UNCONFIRMED_RISE:
        return False
    lately = rate_of(pool.live, (growth.start + growth.end) / 2, growth.end)
    return lately is not None and lately < 0.4 * growth.rate


def _only_touches_pages(case: Case, pool: Pool) -> bool:
    """A preallocated buffer becomes resident as it is first written. That has an end."""
    growth = pool.growth
    if pool.gpu or growth is None:
        return False
    asked = rate_of(case.evidence.recording.series(names.ADDRESS_SPACE), growth.start, growth.end)
    if asked is None or max(asked, pool.live_rate or 0) > 0.2 * growth.rate:
        return False
    # TensorFlow's own allocator asks for memory in large steps, far ahead of its use.
    pooled = rate_of(case.evidence.recording.series(names.TF_CPU_LIVE), growth.start, growth.end)
    if (pooled or 0) > 0.2 * growth.rate:
        return False
    case.add_leak(
        "host-growth",
        pool,
        since=growth.since,
        severity="info",
        summary="RSS rises as memory that was allocated earlier is first written.",
        evidence=["The job is asking the system for no more, so this rise has an end."],
        fix="Nothing, if a preallocated buffer is filling and its full size fits.",
    )
    return True


def _report(case: Case, pool: Pool) -> None:
    evidence, growth = case.evidence, pool.growth
    assert growth
    pace, trace = evidence.steps_per_second(growth.start), evidence.trace("lines", pool.device)
    line = _leaking_line(trace, case.unexplained(pool) / pace if pace else None)
    beside_another = case.unexplained(pool) < growth.rate
    if beside_another and (line is None or line.site in case.sites):
        return
    # Objects whose memory is native look empty to a census, but their number still shows.
    for grower in case.unclaimed():
        stored_at = evidence.blamed(grower.last)
        if line and "items" in grower.growing and line.site in stored_at:
            accumulation.report(case, pool, [grower], None)
            return
    lines = []
    if line and trace:
        lines.append(f"This line leaves {format_bytes(line.bytes / trace.steps)} behind each step.")
    if len(evidence.censuses) >= 3:
        summary = f"{pool.name} keeps growing, and no Python variable was found to hold it."
        fix = "Look for a native buffer or handle that is made each step and never freed or closed."
    else:
        summary = (
            f"{pool.name} keeps growing. The cause is unknown: the job's variables were not seen."
        )
        fix = "Let the probe in, to find the variable and the line."
    case.add_leak(
        "gpu-growth" if pool.gpu else "host-growth",
        pool,
        since=growth.since,
        summary=summary,
        evidence=lines,
        sites=[line.site] if line else [],
        fix=fix,
    )
