"""`mlwatch record`: watch a job with no window."""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
from pathlib import Path
from typing import TYPE_CHECKING

from mlwatch.cli import options
from mlwatch.cli.output import Commands, progress
from mlwatch.errors import ExitCode, InputError

if TYPE_CHECKING:
    from mlwatch.session import Session

_FORWARDED = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


def register(_: argparse.ArgumentParser, commands: Commands) -> None:
    parser = commands.add_parser(
        "record",
        help="record a job, with no window",
        description="Record a running job (--pid), or start one (-- CMD) and exit as it does.",
    )
    parser.add_argument("--pid", type=int, help="the running job")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE.mlwatch")
    parser.add_argument("--duration", type=options.positive_seconds, metavar="S")
    parser.add_argument(
        "--require-probe", action="store_true", help="exit 3 if the probe cannot get in"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an existing file")
    options.add_automation(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- CMD...")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if (args.pid is None) == (not command):
        raise InputError(
            "Name one job to record.", hint="Give either --pid PID, or -- and a command."
        )
    return _record_command(args, command) if command else _record_process(args)


def _record_process(args: argparse.Namespace) -> int:
    from mlwatch.attach import connect, find_process
    from mlwatch.session import Session

    # Checked first, so that a failure leaves no file behind and replaces none.
    link = connect(find_process(args.pid)) if args.require_probe else None
    session = Session.attach(args.pid, args.output, args.overwrite, options.automation_of(args))
    if link:
        link.close()
    _watch(session, args, quiet=False)
    return ExitCode.BAD_INPUT if session.write_problem else ExitCode.DONE


def _record_command(args: argparse.Namespace, command: list[str]) -> int:
    from mlwatch.session import Session

    early: list[int] = []
    numbers = options.signals(*_FORWARDED)
    # One that is ignored, as under nohup, must stay ignored for the job too.
    numbers = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    for number in numbers:
        signal.signal(number, lambda caught, _: early.append(caught))
    session = Session.launch(command, args.output, args.overwrite, options.automation_of(args))
    child = session.child
    assert child

    def forward(number: int, _: object = None) -> None:
        # The terminal sends its keys to the job as well.
        if number not in options.signals("SIGINT", "SIGQUIT") or not _owns_terminal():
            child.send_signal(number)

    for number in numbers:
        signal.signal(number, forward)
    for number in early:
        forward(number)
    _watch(session, args, quiet=True)
    child.wait()
    blind = args.require_probe and session.wait_for_probe()
    return session.exit_code or (ExitCode.CANNOT_ATTACH if blind else ExitCode.DONE)


def _owns_terminal() -> bool:
    if not hasattr(os, "tcgetpgrp"):
        return True  # on Windows, Ctrl-C goes to every process of the console
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _watch(session: Session, args: argparse.Namespace, *, quiet: bool) -> None:
    try:
        from mlwatch.cli.live import watch

        remaining = args.duration and max(args.duration - session.recording.duration_s, 0)
        watch(session, remaining, quiet=quiet)
    finally:
        session.close()
    if session.write_problem:
        progress(f"mlwatch: {args.output} lacks its end: {session.write_problem}.")
    else:
        progress(f"mlwatch: {session.diagnosis.verdict}. Recorded to {args.output}.")
