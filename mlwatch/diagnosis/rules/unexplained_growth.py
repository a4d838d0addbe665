"""Memory grows, with no holder visible from Python."""

from __future__ import annotations

from mlwatch.diagnosis.case import Case
from mlwatch.diagnosis.evidence import Evidence
from mlwatch.diagnosis.pools import Pool
from mlwatch.diagnosis.rules import accumulation
from mlwatch.diagnosis.trend import LEAST_RISE, rate_of
from mlwatch.recording import names
from mlwatch.recording.records import End, LineCost, ProbeStatus, Trace
from mlwatch.units import format_bytes

MOST_ERROR = 0.3
LEAST_UNCONFIRMED_RISE = 3 * LEAST_RISE
LONGEST_LOOK_S = 45.0  # the probe may be unable to trace, or its censuses may be slow
URGENT_S = 600.0  # with a limit this near, an alarm without a cause is better than none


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
            if _is_still_looking(case.evidence, pool):
                case.unexplained_so_far.append(pool)
            else:
                _report(case, pool)


def _is_still_looking(evidence: Evidence, pool: Pool) -> bool:
    """That nothing holds the memory can be said only once the probe has searched for it."""
    recording, growth = evidence.recording, pool.growth
    probe = recording.latest(ProbeStatus)
    if not growth or not probe or probe.state != "attached" or recording.latest(End):
        return False
    forecast = pool.forecast(growth.rate, growth.error)
    if forecast and forecast.seconds < URGENT_S:
        return False
    has_searched = any(census.libraries for census in evidence.censuses)
    has_traced = evidence.trace("lines", pool.device) or not len(evidence.steps)
    return (
        not (has_searched and has_traced) and recording.duration_s - growth.since < LONGEST_LOOK_S
    )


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
