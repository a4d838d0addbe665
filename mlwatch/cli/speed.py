"""`mlwatch speed`: which operators take the time of a step."""

from __future__ import annotations

import argparse

from mlwatch.cli import targets
from mlwatch.cli.output import Commands, plain, print_json, progress
from mlwatch.errors import ExitCode, InputError


def register(_: argparse.ArgumentParser, commands: Commands) -> None:
    parser = commands.add_parser(
        "speed",
        help="show which operators take the time of a step",
        description="Run a few steps of a running job under its framework's own profiler, and "
        "list the time by operator and by module. Of several ranks, it traces the first.",
    )
    targets.add_target(parser)
    parser.add_argument("--json", action="store_true")
    parser.set_defaults(run=run, only_prints=lambda args: True)


def run(args: argparse.Namespace) -> int:
    from mlwatch.recording.records import OperatorTrace
    from mlwatch.views.operators import cost_of_tracing, operator_rows, operator_table

    with targets.asking(args) as session:
        process = session.recording.main
        if not args.json:
            progress(cost_of_tracing(process))
        session.trace_operators(process.header.pid)
        trace = process.latest(OperatorTrace)
    if trace is None:
        raise InputError("The job's answer could not be read.", hint="Try again.")
    if args.json:
        rows = [row._asdict() for row in operator_rows(trace)]
        print_json({"steps": trace.steps, "is_whole": trace.is_whole, "operators": rows})
    else:
        print(plain("\n".join(operator_table(trace))))
    return ExitCode.DONE
