"""`mlwatch speed`: which operators take the time of a step."""

from __future__ import annotations

import argparse

from mlwatch.cli.inspections import ask
from mlwatch.cli.output import plain, print_json
from mlwatch.errors import ExitCode


def run(args: argparse.Namespace) -> int:
    from mlwatch.recording.records import OperatorTrace
    from mlwatch.views.operators import cost_of_tracing, operator_rows, operator_table

    _, trace = ask(args, OperatorTrace, cost_of_tracing())
    if args.json:
        rows = [row._asdict() for row in operator_rows(trace)]
        print_json({"steps": trace.steps, "is_whole": trace.is_whole, "operators": rows})
    else:
        print(plain("\n".join(operator_table(trace))))
    return ExitCode.DONE
