"""Work out the current epoch, and the time until the job's training loop ends."""

from __future__ import annotations

from itertools import pairwise

import msgspec

from mlwatch.diagnosis.cycles import stretch_now
from mlwatch.diagnosis.findings import MEMORY_LIMITS, Forecast
from mlwatch.diagnosis.thresholds import LEAST_PACE_S, STALE_COURSE_S
from mlwatch.recording import Recording, names
from mlwatch.recording.records import Course, End, Epoch
from mlwatch.units import format_seconds

TELLING_EPOCHS = 8


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    """How far the training loop has got, and how long it has left.

    `epoch` is the one under way, counted from 1. `seconds_left` is from the recording's end.
    """

    epoch: int | None = None
    epochs: int | None = None
    seconds_left: float | None = None


def plan_of(recording: Recording) -> Plan | None:
    """Return one process's epoch and time left, or None if nothing is known."""
    courses, end = recording.records(Course), recording.latest(End)
    if not courses:
        return None
    now = end.t if end else recording.duration_s
    is_running = (end is None or end.how == "detached") and _goes_on(recording, now - courses[-1].t)
    seconds_left = _seconds_left(_of_last_loop(courses), now) if is_running else None
    epoch = _epoch_now(recording, courses[-1])
    plan = Plan(epoch=epoch, epochs=courses[-1].epochs, seconds_left=seconds_left)
    return None if plan == Plan() else plan


def _epoch_now(recording: Recording, course: Course) -> int | None:
    """Return the current epoch, counting any begun since the loop was last read."""
    begun = recording.records(Epoch, course.t)
    if course.epoch is None or not begun:
        return course.epoch
    if begun[-1].number is None:
        epoch = course.epoch + len(begun)
    elif (shift := epoch_shift(recording)) is not None:
        epoch = begun[-1].number + shift
    else:
        return course.epoch
    return epoch if 0 < epoch <= (course.epochs or epoch) else course.epoch


def epoch_shift(recording: Recording) -> int | None:
    """Return what to add to the job's epoch numbers to count from 1, or None if not yet known."""
    marks = [each for each in recording.records(Epoch)[:TELLING_EPOCHS] if each.number is not None]
    gaps = set()
    for mark in marks:
        later = recording.records(Course, mark.t, mark.t + STALE_COURSE_S)
        if later and later[0].epoch is not None:
            gaps.add(later[0].epoch - (mark.number or 0))
    # A reading may be of a later epoch than the mark before it, but never of an earlier one.
    return min(gaps & {0, 1}, default=None)


def _goes_on(recording: Recording, silence_s: float) -> bool:
    """Return whether the training loop still runs.

    A loop that was left early, or that hangs, gets no estimate of its time left.
    """
    stretch, step = stretch_now(recording), recording.series(names.STEP).last
    if stretch:
        return stretch.doing != "idle"
    return silence_s <= STALE_COURSE_S + (2 * step[1] if step else 0)


def _of_last_loop(courses: list[Course]) -> list[tuple[float, float]]:
    """Return times and the iterations left at each, as far back as that count only fell."""
    points: list[tuple[float, float]] = []
    for course in reversed(courses):
        is_same_loop = course.loop == courses[-1].loop
        if course.left is None or not is_same_loop or (points and course.left < points[-1][1]):
            break
        points.append((course.t, course.left))
    return points[::-1]


def _seconds_left(points: list[tuple[float, float]], now: float) -> float | None:
    # Where only whole epochs are counted, the pace shows between the moments that they change.
    changes = [later for earlier, later in pairwise(points) if later[1] < earlier[1]]
    if len(changes) < 2:
        return None
    (first_t, first_left), (last_t, last_left) = changes[0], changes[-1]
    if last_t - first_t < LEAST_PACE_S:
        return None
    turn_s = (last_t - first_t) / (first_left - last_left)
    seconds = last_left * turn_s - (now - last_t)
    return seconds if seconds > 0 else None


def set_against(forecast: Forecast, plan: Plan | None) -> str | None:
    """Return a sentence on which comes first: the forecast limit, or the end of the run."""
    if plan is None or plan.seconds_left is None:
        return None
    left = plan.seconds_left
    runs_out = "memory runs out" if forecast.limit in MEMORY_LIMITS else f"{forecast.limit} run out"
    planned = f"The run is due to end in about {format_seconds(left)}"
    if forecast.latest_s < left:
        margin = format_seconds(left - forecast.seconds)
        return f"{planned}: {runs_out} about {margin} before the end."
    if left < forecast.earliest_s:
        return f"{planned}, before {runs_out}."
    return f"{planned}. It is too close to tell whether {runs_out} first."
