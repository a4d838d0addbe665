"""Detect a loss that has become NaN or infinite, and stays so. This needs no trend or span."""

from __future__ import annotations

import math

from mlwatch.diagnosis.candidates import Candidate
from mlwatch.diagnosis.cycles import training_since
from mlwatch.diagnosis.thresholds import NON_FINITE_READINGS, NON_FINITE_S, NON_FINITE_STEPS
from mlwatch.recording import Recording, names
from mlwatch.recording.records import End, NonFiniteLoss

KIND = "non-finite-loss"
TIME_ERROR_S = 1e-5  # the file rounds a step's time
POINT_ERROR_S = 1e-3  # and a sample's


def can_check(process: Recording) -> bool:
    return len(process.series(names.LOSS)) > 0 or process.latest(NonFiniteLoss) is not None


def check(process: Recording) -> Candidate | None:
    seen, finite = process.latest(NonFiniteLoss), process.series(names.LOSS).last
    if seen is None or not 0 <= seen.age_s < math.inf:
        return None
    since = max(seen.t - seen.age_s, 0.0)
    if (finite and finite[0] > since + POINT_ERROR_S) or not _stays(process, seen, since):
        return None
    what = "NaN" if seen.value == "nan" else "infinite"
    evidence = [f"The loss was NaN or infinite in {seen.readings:,} readings in a row."]
    counters = ", ".join(f"{name} = {number}" for name, number in seen.counters.items())
    own = f" When mlwatch first saw it, the job had {counters}." if counters else ""
    if finite:
        evidence.append(f"The last finite loss recorded is {finite[1]:.4g}.")
    if (rate := process.series(names.LEARNING_RATE).at(since)) is not None:
        evidence.append(f"The learning rate was last read as {rate:.3g}.")
    if seen.is_one_mean:
        evidence.append(
            "Keras logs the mean of the epoch so far, which one bad batch can make NaN."
        )
    when, basis = _dated(process, seen, since)
    return Candidate(
        kind=KIND,
        severity="critical",
        since=since,
        summary=f"The loss is {what}, and has not been finite {when}.{own}",
        evidence=evidence + basis,
        fix="Go back to a checkpoint from before then. Lower the learning rate or clip the "
        "gradients, and check the batches of those steps for values that are not finite.",
        sites=[seen.site],
    )


def _stays(process: Recording, seen: NonFiniteLoss, since: float) -> bool:
    # One overflow keeps a running mean infinite until the next epoch.
    if seen.readings < NON_FINITE_READINGS or (seen.is_one_mean and seen.value != "nan"):
        return False
    steps, end = process.series(names.STEP), process.latest(End)
    length = steps.count(since, seen.t) + 1 if len(steps) else seen.readings
    is_over = end is not None and end.how != "detached"
    return length >= NON_FINITE_STEPS and (seen.age_s >= NON_FINITE_S or is_over)


def _dated(process: Recording, seen: NonFiniteLoss, since: float) -> tuple[str, list[str]]:
    """Return a phrase for when the loss stopped being finite, and any caveats about that."""
    if seen.gap_s is None:
        return "since it was first read", ["The problem may have begun before mlwatch attached."]
    steps, start = process.series(names.STEP), (training_since(process) or 0.0) - TIME_ERROR_S
    if not len(steps):
        return f"since {since:.1f} s into the recording", []
    # A reading is of the step whose end is nearest, since a job may log before or after its update.
    first = round(float(steps.index_at(since))) + 1 - steps.count(end=start)
    earliest = round(float(steps.index_at(since - seen.gap_s))) + 2 - steps.count(end=start)
    if earliest >= first:
        return f"since step {first:,} of those watched", []
    sampled = (
        "mlwatch does not read the loss at every step. It was last seen finite "
        f"{first - earliest + 1:,} steps earlier."
    )
    return f"since a step from {earliest:,} to {first:,} of those watched", [sampled]
