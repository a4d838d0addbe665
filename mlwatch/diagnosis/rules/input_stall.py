"""Steps wait for the input pipeline."""

from __future__ import annotations

from collections import Counter

from mlwatch.diagnosis.case import Case
from mlwatch.recording.records import Gpu, Site

LEAST_SHARE = 0.55
# A source that runs beside the steps holds them up only if it never gets ahead and rests.
LEAST_FEEDING_SHARE = 0.85
LEAST_SAMPLES = 100
FULLY_BUSY = 90  # per cent


def _is_alone_on(gpu: Gpu) -> bool:
    """Utilisation is the whole device's. Where the job's entry is unknown, so are the others."""
    return not gpu.neighbours and "process" not in gpu.unavailable


def check(case: Case) -> None:
    evidence = case.evidence
    if evidence.samples < LEAST_SAMPLES or not evidence.steps_per_second(evidence.recent_start):
        return
    loads = evidence.gpu_means("utilisation", evidence.recent_start, evidence.span.end)
    # Python may read the next batch while the GPU works through its queue, and that costs nothing.
    if loads and all(load >= FULLY_BUSY and _is_alone_on(gpu) for gpu, load in loads):
        return
    waiting: Counter[Site | None] = Counter()
    feeding: Counter[Site | None] = Counter()
    for row in evidence.rows:
        waiting[row.site] += row.samples if row.phase == "input" else 0
        feeding[row.site] += row.feeding
    share, busy = (each.total() / evidence.samples for each in (waiting, feeding))
    if share >= LEAST_SHARE:
        summary = f"Steps spend {share:.0%} of their time waiting for input."
        lost = case.time_lost(share)
    elif busy >= LEAST_FEEDING_SHARE:
        summary = (
            f"The code that feeds the steps is busy {busy:.0%} of the time, and sets their pace."
        )
        lost = {}
    else:
        return
    lines = feeding if busy > share / 2 else waiting
    site, count = lines.most_common(1)[0]
    case.add(
        "input-stall",
        since=evidence.recent_start,
        summary=summary,
        evidence=[
            f"{lines.total():,} of {evidence.samples:,} stack samples were reading input.",
            f"{count / lines.total():.0%} of those were on this line.",
            *(f"{gpu.label or 'The GPU'} was busy {load:.0f}% of the time." for gpu, load in loads),
        ],
        sites=[site],
        fix="Do this work once, ahead of the loop, or beside it: more loader workers in PyTorch, "
        "num_parallel_calls and prefetch in tf.data.",
        **lost,
    )
