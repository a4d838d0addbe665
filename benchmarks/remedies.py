"""Each remedy on a faulty job: the figure that it is meant to lower, before and after.

python benchmarks/remedies.py
"""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path

from harness import job, judge

from mlwatch.remedies import Options
from mlwatch.session.local import LocalSession
from mlwatch.session.options import WatchOptions
from mlwatch.units import format_bytes, format_seconds

ROOT = Path(__file__).resolve().parent.parent
MEASURE_S = 8
LEAST_BURST = 16 * 2**10  # bytes a step
RUN_SCRIPT = "import runpy, sys; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
# The remedy, its job, and the figure.
CASES = (
    ("clear-session", "resources/demos/model_sweep.py", "growth_per_step"),
    ("chunk", "resources/demos/jacobian_peak.py", "line_peak"),
    ("reuse-ops", "resources/demos/growing_graph.py", "growth_per_step"),
    ("release-tapes", "resources/demos/running_loss.py", "growth_per_step"),
    ("compile-step", "tests/jobs/tf_faults.py small_eager_ops", "step_s"),
    ("trim", "tests/jobs/torch_faults.py small_results", "growth_per_step"),
)


def main() -> int:
    held = []
    for remedy, command, figure in CASES:
        script, *args = command.split()
        with (
            job(RUN_SCRIPT, ROOT / script, *args) as process,
            contextlib.closing(
                LocalSession.attach(process.pid, options=WatchOptions(investigate=False))
            ) as session,
        ):
            session.wait_for_probe()
            event = session.apply(remedy, Options(), MEASURE_S)
        assert event.after, event.detail
        before, after = getattr(event.before, figure), getattr(event.after, figure)
        show = format_seconds if figure == "step_s" else format_bytes
        print(f"{remedy} on {command}: {figure} {show(before)} to {show(after)}. {event.effect}")
        if remedy == "trim" and before < LEAST_BURST:
            print("     trim: not judged, since the job was between two bursts of growth")
        else:
            held.append(judge(f"{remedy}, after over before", after / before, 0.5))
    return int(not all(held))


if __name__ == "__main__":
    sys.exit(main())
