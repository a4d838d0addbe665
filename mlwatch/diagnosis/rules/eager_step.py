"""A TensorFlow training step runs op by op."""

from __future__ import annotations

from mlwatch.diagnosis.case import Case

LEAST_SAMPLES = 100
# Dispatch must dominate the step. With large ops, compiling gains little.
LEAST_SHARE = 0.6


def check(case: Case) -> None:
    evidence = case.evidence
    steps = evidence.activity("eager", evidence.recent_start)
    if not steps or evidence.samples < LEAST_SAMPLES or steps[0].count < 10 or not evidence.clock:
        return
    share = sum(row.dispatching for row in evidence.rows) / evidence.samples
    trains = evidence.clock.name in ("optimizer step", "Keras batch")
    if share < LEAST_SHARE and not trains:
        return
    dominates = share >= LEAST_SHARE
    case.add(
        "eager-step",
        severity="warning" if dominates else "info",
        since=evidence.recent_start,
        summary="The training step runs op by op, and spends most of its time on dispatch."
        if dominates
        else "The training step runs op by op, but dispatch does not dominate it.",
        evidence=[
            f"{share:.0%} of {evidence.samples:,} stack samples were in TensorFlow's Python code, "
            "or in ops shorter than a millisecond."
        ],
        sites=[steps[0].site],
        fix="Decorate the step with @tf.function.",
        **case.time_lost(share),
    )
