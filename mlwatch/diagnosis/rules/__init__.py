"""One module for each kind of finding.

Order matters: a rule claims the symptoms that it accounts for, so the specific causes come before
the general ones.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

from mlwatch.diagnosis.case import Case
from mlwatch.diagnosis.rules import (
    accumulation,
    eager_step,
    graph_growth,
    input_stall,
    low_headroom,
    memory_spike,
    model_accumulation,
    retracing,
    slowdown,
    unexplained_growth,
    unreleased_tape,
    unreturned_memory,
    worker_growth,
)


class Rule(NamedTuple):
    check: Callable[[Case], None]
    # Each kind that it finds, and what that cannot be checked without.
    kinds: dict[str, Literal["outside", "probe", "census", "steps", "tensorflow", "gpu"]]


RULES = (
    Rule(graph_growth.check, {"graph-growth": "tensorflow"}),
    Rule(accumulation.check, {"tensor-accumulation": "census", "object-accumulation": "census"}),
    Rule(unreleased_tape.check, {"unreleased-tape": "census"}),
    Rule(model_accumulation.check, {"model-accumulation": "census"}),
    Rule(retracing.check, {"retracing": "probe"}),
    Rule(worker_growth.check, {"worker-growth": "outside"}),
    Rule(memory_spike.check, {"memory-spike": "probe"}),
    Rule(unreturned_memory.check, {"unreturned-memory": "probe", "fragmentation": "gpu"}),
    Rule(unexplained_growth.check, {"host-growth": "outside", "gpu-growth": "gpu"}),
    Rule(low_headroom.check, {"low-headroom": "outside"}),
    Rule(input_stall.check, {"input-stall": "steps"}),
    Rule(slowdown.check, {"slowdown": "steps"}),
    Rule(eager_step.check, {"eager-step": "tensorflow"}),
)
