"""Which parts of a recording are judged."""

from __future__ import annotations

from itertools import pairwise

from mlwatch.diagnosis.cycles import stretches_of, training_since, turns_of
from mlwatch.diagnosis.own_time import OwnTime
from mlwatch.diagnosis.thresholds import (
    LEAST_STRETCH_S,
    RECENT_S,
    SHORTEST_S,
    SHORTEST_STEPS,
    SHORTEST_WITHOUT_STEPS_S,
    TURNING_S,
    TURNING_STEPS,
)
from mlwatch.diagnosis.trend import Span
from mlwatch.recording import Recording, Series, names
from mlwatch.recording.records import Census, End, ProbeStatus, RemedyEvent

YOUNG_S = 60.0
SETTLE_S = 1.0
MOST_SPANS = 4
BRIEF_S = 2.0


def was_probed(recording: Recording) -> bool:
    return any(status.state == "attached" for status in recording.records(ProbeStatus))


def is_brief_helper(process: Recording, job: Recording) -> bool:
    """Return whether a process is a short-lived program other than the main one.

    Such a program may end before its probe has answered, and nothing is lost by that.
    """
    is_brief = process.is_program and process.duration_s - process.start_s < BRIEF_S
    return is_brief and process is not job.main


def is_long_enough(recording: Recording) -> bool:
    return any(span.length >= span.shortest_s for span, _ in spans_of(recording))


def _settled(steps: Series, t: float) -> float:
    """Return when a remedy applied at `t` had taken full effect.

    The step that was under way at `t` still ran without it.
    """
    next_step = float(steps.time_of(steps.count(end=t))) if len(steps) else t
    return max(t + SETTLE_S, next_step)


def _untouched_until(recording: Recording, remedy: RemedyEvent) -> float:
    """Return the last time at which a remedy had certainly not changed the job.

    A remedy is at work before it is confirmed, and a census in between already shows that.
    """
    if remedy.took_s is not None:
        return remedy.t - max(0.0, remedy.took_s)
    doubtful = recording.records(Census, remedy.t - SETTLE_S, remedy.t)
    return doubtful[0].t - 1e-3 if doubtful else remedy.t


def _own_time(recording: Recording, end: float) -> OwnTime:
    """Return a clock that stands still during the job's long pauses.

    Evaluation is no pause in a job that only evaluates, and a job with no steps has no pauses.
    """
    left_in = {"busy"} if training_since(recording) is not None else {"busy", "evaluation"}
    stretches = stretches_of(recording, end=end) if len(recording.series(names.STEP)) else []
    return OwnTime(
        [
            (each.start_s, min(each.end_s, end))
            for each in stretches
            if each.doing not in left_in and each.end_s - each.start_s >= LEAST_STRETCH_S
        ]
    )


def spans_of(recording: Recording) -> list[tuple[Span, RemedyEvent | None]]:
    """Return the spans between remedies, oldest first, each with the event that ended it."""
    steps, header = recording.series(names.STEP), recording.header
    start, end, shortest = recording.start_s, recording.duration_s, SHORTEST_S
    ending, step_s = recording.latest(End), 0.0
    if steps.first and steps.last:
        start = max(steps.first[0] - steps.first[1], start)
        step_s = steps.quantile(0.5, steps.last[0] - RECENT_S) or 0.0
        shortest = max(shortest, SHORTEST_STEPS * step_s)
        if ending and ending.how != "detached":
            # A job on its way out frees its memory.
            end = steps.last[0] if end - steps.last[0] < 0.25 * (end - start) + 10 else end - 1
    else:
        is_young = header.started_at - (header.process_started_at or 0) < YOUNG_S
        shortest = SHORTEST_WITHOUT_STEPS_S if is_young or was_probed(recording) else SHORTEST_S
        end -= 1 if ending and ending.how != "detached" else 0
    changes = [
        event
        for event in recording.records(RemedyEvent, start, end)
        if event.state in ("applied", "undone") and event.after is None
    ]
    spans = []
    for before, after in list(pairwise([None, *changes, None]))[-MOST_SPANS:]:
        first = _settled(steps, before.t) if before else start
        last = max(first, _untouched_until(recording, after)) if after else end
        turns = turns_of(recording, first, last - TURNING_S - TURNING_STEPS * step_s)
        spans.append((Span(first, last, shortest, _own_time(recording, last), turns), after))
    return spans
