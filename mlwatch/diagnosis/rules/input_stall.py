"""Steps wait for the input pipeline."""

from __future__ import annotations

from collections import Counter

from mlwatch.diagnosis.case import Case
from mlwatch.recording.records import Site

LEAST_SHARE = 0.55
LEAST_SAMPLES = 100


def check(case: Case) -> None:
    evidence = case.evidence
    waiting: Counter[Site | None] = Counter()
    for row in evidence.rows:
        waiting[row.site] += row.samples * (row.phase == "input")
    share = waiting.total() / max(evidence.samples, 1)
    stepping = evidence.steps_per_second(evidence.recent_start)
    if evidence.samples < LEAST_SAMPLES or share < LEAST_SHARE or not stepping:
        return
    site, count = waiting.most_common(1)[0]
    case.add(
        "input-stall",
        since=evidence.recent_start,
        summary=f"Steps spend {share:.0%} of their time waiting for input.",
        evidence=[
            f"{waiting.total():,} of {evidence.samples:,} stack samples were reading input.",
            f"{count / waiting.total():.0%} of those were on this line.",
        ],
        sites=[site],
        fix="Do this work once, ahead of the loop, or beside it: more loader workers in PyTorch, "
        "num_parallel_calls and prefetch in tf.data.",
        **case.time_lost(share),
    )
