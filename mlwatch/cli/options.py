"""Flags that several commands share."""

from __future__ import annotations

import argparse
import math
import os
import shutil
import signal
from typing import TYPE_CHECKING

from mlwatch.errors import InputError
from mlwatch.remedies import REMEDIES

if TYPE_CHECKING:
    from mlwatch.session import Automation


def signals(*names: str) -> list[int]:
    """Those of them that this system has."""
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


def positive_seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")
    return seconds


def add_automation(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--apply",
        action="append",
        default=[],
        choices=REMEDIES,
        metavar="REMEDY",
        help=f"put a remedy in force from the start: {', '.join(REMEDIES)}",
    )
    parser.add_argument(
        "--auto",
        action="store_true",
        help="apply a finding's remedy when memory is forecast to run out within a week",
    )


def automation_of(args: argparse.Namespace) -> Automation:
    from mlwatch.session import Automation

    return Automation(apply=tuple(dict.fromkeys(args.apply)), auto=args.auto)


def add_job_command(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--python", metavar="P", help="runs SCRIPT (default: `python` on PATH)")
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="SCRIPT [ARGS] | -- CMD...", help="the job"
    )


def job_command_of(args: argparse.Namespace) -> list[str]:
    words: list[str] = args.command
    if words[:1] == ["--"] and not args.python:
        command = words[1:]
    else:
        words = words[1:] if words[:1] == ["--"] else words
        if words and not os.path.exists(words[0]):
            raise InputError(
                f"There is no script {words[0]}.",
                hint="Check its path. To run a whole command, put -- before it.",
            )
        python = args.python or ("python" if shutil.which("python") else "python3")
        command = [python, *words] if words else []
    if not command:
        raise InputError("No job was named.", hint="Give a script, or -- and a whole command.")
    return command
