"""Flags that several commands share."""

from __future__ import annotations

import argparse
import os
import shutil
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from mlwatch.errors import InputError
from mlwatch.remedies import REMEDIES
from mlwatch.units import parse_duration

if TYPE_CHECKING:
    from mlwatch.session.automation import Automation


T = TypeVar("T")
LONGEST_PATH = 1024
NOTIFY_VARIABLE = "MLWATCH_NOTIFY"


def argument_type(parse: Callable[[str], T]) -> Callable[[str], T]:
    def convert(text: str) -> T:
        try:
            return parse(text)
        except InputError as error:
            raise argparse.ArgumentTypeError(f"{error.message} {error.hint}") from None

    return convert


seconds = argument_type(parse_duration)


def positive_seconds(text: str) -> float:
    if duration := seconds(text):
        return duration
    raise argparse.ArgumentTypeError(f"{text!r} is no time at all. Write such as 90s or 5m.")


def add_automation(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--apply",
        action="append",
        default=[],
        choices=REMEDIES,
        metavar="REMEDY",
        help=f"put a remedy in force from the start: {', '.join(REMEDIES)}",
    )
    add_auto(parser)


def add_auto(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--auto",
        action="store_true",
        help="apply a finding's remedy, if it is lossless or checked, when memory is forecast "
        "to run out within a week",
    )


def automation_of(args: argparse.Namespace) -> Automation:
    from mlwatch.session.automation import Automation

    return Automation(apply=tuple(dict.fromkeys(args.apply)), auto=args.auto)


def add_notify(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--notify",
        action="append",
        default=[],
        metavar="URL",
        help="send each alarm and failure to this webhook or Apprise address; "
        f"{NOTIFY_VARIABLE} keeps it off the command line",
    )


def addresses_of(args: argparse.Namespace) -> list[str]:
    """Takes the variable out of the environment, so that no launched job inherits the secret."""
    return [*args.notify, *os.environ.pop(NOTIFY_VARIABLE, "").split()]


def _package_or_path(text: str) -> str:
    if not 0 < len(text := text.strip()) <= LONGEST_PATH:
        raise argparse.ArgumentTypeError("Name a package as it is imported, or give its folder.")
    return text


def add_user_code(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--user-code",
        action="append",
        default=[],
        type=_package_or_path,
        metavar="PACKAGE_OR_PATH",
        help="installed code to count as yours, beside the package that the job was started by",
    )


def add_values(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-values",
        dest="values",
        action="store_false",
        help="leave out the loss, the learning rate and the metrics that the job logs",
    )


def anchored(user_code: Sequence[str]) -> tuple[str, ...]:
    """For a job on this machine, whose working folder may be another than the user's."""
    return tuple(
        os.path.abspath(each) if os.sep in each and os.path.exists(each) else each
        for each in user_code
    )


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
