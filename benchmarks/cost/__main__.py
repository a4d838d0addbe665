"""What watching costs the job, beside py-spy, memray and TraceML.

python benchmarks/cost [attaching] [hooks] [probe] [memory] [slowdown] [tracing]
"""

import compileall
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent))

import attaching
import inside
import slowdown

import mlwatch
import mlwatch.probes

PARTS = {
    "attaching": attaching.attaching,
    "hooks": inside.hooks,
    "probe": inside.probe,
    "memory": inside.memory,
    "slowdown": slowdown.end_to_end,
    "tracing": slowdown.tracing,
}

if unknown := set(sys.argv[1:]) - set(PARTS):
    sys.exit(f"There is no part {min(unknown)}. Choose from: {', '.join(PARTS)}.")
sys.stdout.reconfigure(line_buffering=True)
# As pip does when it installs, and has done for the other tools.
for package in (mlwatch, mlwatch.probes):
    compileall.compile_dir(package.__path__[0], quiet=1)
verdicts = [verdict for name in sys.argv[1:] or PARTS for verdict in PARTS[name]()]
sys.exit(not all(verdicts))
