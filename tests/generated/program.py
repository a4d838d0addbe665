"""What a generator makes, and where generators are found.

A generator is a module in `generators/` with `REMEDY`, `IMPORTS` (what the child loads once) and
`generate(rng) -> Program`. `QUICK` may say how many programs `make test` tries. For a remedy
that is only armed at first, `ACTED` is part of the notice that it gives once it changes something.
`READS_SOURCE` gives each program a session of its own, since one remembers the files it has read.

A program seeds itself, and loops with `for step in steps():`. It imports from `harness`:

- `steps()` counts up from 0, until `more_steps` after the remedy has answered.
- `since_answer()` is the number of steps since then, and 0 before. It times late changes.
- `keep(*values)` adds a copy of the values to the results, without holding on to them.

Its results are those copies, its output, the type of its exception, and all its globals at the
end, apart from names that start with an underscore.
"""

import dataclasses
import importlib
from pathlib import Path

from mlwatch.remedies import Options

GENERATORS = sorted(path.stem for path in Path(__file__).with_name("generators").glob("*.py"))


@dataclasses.dataclass(frozen=True)
class Program:
    source: str
    options: Options = dataclasses.field(default_factory=Options)
    rounding: float = 0.0  # as a share of an array's largest element
    steps_before: int = 2  # before the remedy is asked for
    more_steps: int = 8
    steps_after_undo: int = 0  # with none, the remedy is in force until the program ends


def load_generator(name):
    return importlib.import_module(f"tests.generated.generators.{name}")
