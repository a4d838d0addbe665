"""`mlwatch peak`: what memory holds at the peak of one step."""

from __future__ import annotations

import argparse

from mlwatch.cli import targets
from mlwatch.cli.output import Commands, plain, print_json, progress
from mlwatch.errors import ExitCode, InputError


def register(_: argparse.ArgumentParser, commands: Commands) -> None:
    parser = commands.add_parser(
        "peak",
        help="show what is in the peak of one step, and what would fit",
        description="Follow one step of a running job, and show the tensors at its peak by role, "
        "module and line. Of several ranks, it follows the first.",
    )
    targets.add_target(parser)
    parser.add_argument("--json", action="store_true")
    parser.set_defaults(run=run, only_prints=lambda args: True)


def run(args: argparse.Namespace) -> int:
    from mlwatch.diagnosis.peak import latest_peak
    from mlwatch.export.text import render_peak
    from mlwatch.views.peak import COST

    with targets.asking(args) as session:
        if not args.json:
            progress(COST)
        process = session.recording.main
        session.find_peak(process.header.pid)
        peak = latest_peak(process)
    if peak is None:
        raise InputError("The job's answer could not be read.", hint="Try again.")
    print_json(peak) if args.json else print(plain(render_peak(peak)))
    return ExitCode.DONE
