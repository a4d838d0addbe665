"""Explain what ran in one slow step."""

from __future__ import annotations

from collections.abc import Iterator

from mlwatch.diagnosis.cycles import stretches_of
from mlwatch.diagnosis.describe import where
from mlwatch.recording import Recording, names
from mlwatch.recording.records import Delay
from mlwatch.units import format_clock, format_seconds
from mlwatch.views.axis import Span, convert

USUAL_S = 120.0  # on each side of the step
SLOW = 1.5
LEAST_PART = 0.1  # of the added time
LEAST_WAIT_S = 0.05  # less is the scatter of readings that are a second long
MOST_LINES = 3
_SEEN = {
    "checkpoint": "a checkpoint",
    "compiling": "a compilation",
    "evaluation": "an evaluation",
    "loader": "a data loader's restart",
    "input": "a wait for input",
}


def _longest(process: Recording, span: Span) -> tuple[float, float] | None:
    """The end and the length of the longest step that ended in the span, or of the next one."""
    steps = process.series(names.STEP)
    start, end = span.start, span.end
    if not steps.count(start, end) and steps.count(start):
        start = end = float(steps.time_of(steps.count(end=end)))
    longest = (
        (float(t[v.argmax()]), float(v.max())) for t, v in steps.chunks(start, end) if len(t)
    )
    return max(longest, key=lambda step: step[1], default=None)


def _causes(process: Recording, start: float, end: float, added_s: float) -> Iterator[str]:
    told = set()
    for each in stretches_of(process, start, end):
        inside = min(each.end_s, end) - max(each.start_s, start)
        if each.doing in _SEEN and inside > LEAST_PART * added_s:
            told.add(each.doing)
            yield f"{_SEEN[each.doing]} of about {format_seconds(inside)}"
    delays = process.records(Delay, start, end)
    collecting = sum(each.length_s or 0 for each in delays if each.what == "collection")
    if collecting > LEAST_PART * added_s:
        yield f"a garbage collection of {format_seconds(collecting)}"
    seen = {each.what: each for each in delays if each.what in _SEEN and each.what not in told}
    for what, delay in seen.items():
        if what != "input" or "loader" not in seen:
            yield _SEEN[what] + (f" at {where(delay.site)}" if delay.site else "")
    # Each reading is of the second before it.
    for name, wanted in ((names.CPU_WAIT, "a core"), (names.CPU_THROTTLED, "its CPU quota")):
        around = process.series(name).buckets(start, end + 1, 1)
        waited_s = float(around.mean[0]) / 100 * (end + 1 - start) if len(around) else 0.0
        usual = (process.series(name).quantile(0.5, start - USUAL_S, end + USUAL_S) or 0) / 100
        more_s = waited_s - usual * (end + 1 - start)
        if more_s > max(3 * LEAST_PART * added_s, LEAST_WAIT_S):
            yield f"waiting for {wanted}, {around.mean[0]:.0f}% of the time around it"


def explain_step(process: Recording, span: Span) -> str | None:
    """Explain the time taken by the longest step that ended in the span."""
    step = _longest(process, convert(process, span, "time"))
    if step is None:
        return None
    (end, length), steps = step, process.series(names.STEP)
    usual = steps.quantile(0.5, end - length - USUAL_S, end + USUAL_S) or length
    took = f"The step that ended at {format_clock(end, 0.1)} took {format_seconds(length)}"
    if length < SLOW * usual:
        return f"{took}, which is about normal."
    took += f", against a usual {format_seconds(usual)}."
    if causes := list(_causes(process, end - length, end, length - usual)):
        return f"{took} It included: {'; '.join(causes)}."
    delays = process.records(Delay, end - length, end)
    lines = list(dict.fromkeys(where(each.site) for each in delays if each.site))[:MOST_LINES]
    return (
        f"{took} During it, the job was at {', '.join(lines)}."
        if lines
        else (f"{took} No stack sample shows why.")
    )
