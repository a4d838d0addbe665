"""`mlwatch doctor`: what works here, what does not, and how to mend it."""

from __future__ import annotations

import argparse

from mlwatch.cli.output import Commands, plain
from mlwatch.errors import ExitCode

_MARKS = {"ok": "ok  ", "limited": "note", "broken": "FAIL"}


def register(_: argparse.ArgumentParser, commands: Commands) -> None:
    parser = commands.add_parser(
        "doctor", help="check this machine, or whether mlwatch can attach to a process"
    )
    parser.add_argument("pid", type=int, nargs="?", metavar="PID", help="also check this process")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from mlwatch.cli import checkup

    checks = checkup.of_machine()
    of_process = [] if args.pid is None else checkup.of_process(args.pid)
    for check in (*checks, *of_process):
        print(plain(f"{_MARKS[check.state]}  {check.subject:<11} {check.finding}"))
        if check.hint:
            print(plain(f"{'':<17} {check.hint}"))
    blocked = any(check.state == "broken" for check in of_process)
    return ExitCode.CANNOT_ATTACH if blocked else ExitCode.DONE
