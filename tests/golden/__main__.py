"""Makes the golden recordings and their expected outputs. Read the difference before committing."""

import argparse
import tempfile
from pathlib import Path

from tests.golden.cases import CASES, STAGE
from tests.golden.outputs import OUTPUTS
from tests.golden.prefixes import verdicts_text
from tests.golden.recorder import record, staged_jobs


def update(case):
    case.expected.mkdir(parents=True, exist_ok=True)
    for name, make in {**OUTPUTS, "verdicts.txt": verdicts_text}.items():
        with tempfile.TemporaryDirectory() as folder:
            (case.expected / name).write_text(make(case.path, Path(folder)), "utf-8")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.golden", description=__doc__)
    parser.add_argument(
        "action",
        choices=("record", "update"),
        help=f"record: run the jobs again, in {STAGE}, and update; update: only the outputs",
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, every case")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in CASES]:
        parser.error(f"there is no case {unknown[0]}. Choose from: {', '.join(CASES)}")
    for name in args.names or CASES:
        print(name, flush=True)
        if args.action == "record":
            with staged_jobs():
                record(CASES[name])
        update(CASES[name])


main()
