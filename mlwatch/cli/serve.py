"""`mlwatch serve`: the far end of `mlwatch attach HOST:PID`."""

from __future__ import annotations

import argparse
import sys

from mlwatch.cli.output import Commands
from mlwatch.errors import ExitCode, InputError


def register(_: argparse.ArgumentParser, commands: Commands) -> None:
    parser = commands.add_parser(
        "serve", help="used by mlwatch itself over ssh; you do not need to run it"
    )
    parser.set_defaults(run=run)


def run(_: argparse.Namespace) -> int:
    if sys.stdin.isatty() or sys.stdout.isatty():
        raise InputError(
            "`mlwatch serve` talks to another mlwatch, and cannot do so through a terminal.",
            hint="On your own machine, run `mlwatch attach HOST:PID`. In --remote-command, "
            "leave out any -t.",
        )
    from mlwatch.session.remote.serving import serve

    serve()
    return ExitCode.DONE
