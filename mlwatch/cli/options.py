"""Flags that several commands share."""

from __future__ import annotations

import argparse
import os
import shutil
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mlwatch.cli.output import argument_type
from mlwatch.errors import InputError
from mlwatch.remedies import REMEDIES
from mlwatch.units import parse_duration

if TYPE_CHECKING:
    from mlwatch.session.options import WatchOptions


LONGEST_PATH = 1024
NOTIFY_VARIABLE = "MLWATCH_NOTIFY"


seconds = argument_type(parse_duration)


def positive_seconds(text: str) -> float:
    if duration := seconds(text):
        return duration
    raise argparse.ArgumentTypeError("The duration must be above zero, for example 90s or 5m.")


def add_notify(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--notify",
        action="append",
        default=[],
        metavar="URL",
        help="send each alarm and failure to this webhook or Apprise address; to keep the address "
        f"off the command line, set {NOTIFY_VARIABLE} instead",
    )


def addresses_of(args: argparse.Namespace) -> list[str]:
    """Return the addresses for alerts, from --notify and MLWATCH_NOTIFY.

    The variable is removed from the environment, so that no launched job inherits the secret.
    """
    return [*args.notify, *os.environ.pop(NOTIFY_VARIABLE, "").split()]


def _package_or_path(text: str) -> str:
    if not 0 < len(text := text.strip()) <= LONGEST_PATH:
        raise argparse.ArgumentTypeError("Name a package as it is imported, or give its folder.")
    return text


# The flag for each field of `WatchOptions` that the user can set, and how argparse reads it.
_WATCH_FLAGS: dict[str, tuple[str, dict[str, Any]]] = {
    "apply": (
        "--apply",
        {
            "action": "append",
            "choices": REMEDIES,
            "metavar": "REMEDY",
            "help": f"apply this remedy from the start; one of: {', '.join(REMEDIES)}",
        },
    ),
    "auto": (
        "--auto",
        {
            "action": "store_true",
            "help": "when memory is forecast to run out within a week, apply the finding's remedy "
            "automatically, if that remedy is lossless or checks its results",
        },
    ),
    "user_code": (
        "--user-code",
        {
            "action": "append",
            "type": _package_or_path,
            "metavar": "PACKAGE_OR_PATH",
            "help": "treat this installed package or folder as your own code, so that findings "
            "can name its lines; the package that started the job always counts",
        },
    ),
    "values": (
        "--no-values",
        {
            "action": "store_false",
            "help": "do not record the loss, the learning rate or the metrics that the job logs",
        },
    ),
}


def add_watch_options(parser: argparse.ArgumentParser, *, without: str = "") -> None:
    for field, (flag, how) in _WATCH_FLAGS.items():
        if field != without:
            parser.add_argument(flag, dest=field, default=None, **how)


def watch_options_of(args: argparse.Namespace, *, is_local: bool = True) -> WatchOptions:
    from mlwatch.session.options import WatchOptions

    given = {name: getattr(args, name, None) for name in WatchOptions.__struct_fields__}
    if is_local and given["user_code"]:
        given["user_code"] = anchored(given["user_code"])
    fields: dict[str, Any] = {
        name: tuple(dict.fromkeys(value)) if isinstance(value, list) else value
        for name, value in given.items()
        if value is not None
    }
    return WatchOptions(**fields)


def flags_for(options: WatchOptions) -> list[str]:
    """Return the command-line flags that give these options."""
    from mlwatch.session.options import DEFAULTS

    words = []
    for field, (flag, how) in _WATCH_FLAGS.items():
        if (value := getattr(options, field)) != getattr(DEFAULTS, field):
            values = value if isinstance(value, tuple) else [value]
            is_switch = how.get("action", "").startswith("store_")
            words += [flag] if is_switch else [f"{flag}={each}" for each in values]
    return words


def anchored(user_code: Sequence[str]) -> tuple[str, ...]:
    """Make the paths in `user_code` absolute, since a local job may have another working folder."""
    return tuple(
        os.path.abspath(each) if os.sep in each and os.path.exists(each) else each
        for each in user_code
    )


def add_job_command(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--python", metavar="P", help="the Python that runs SCRIPT (default: `python` on PATH)"
    )
    parser.add_argument(
        "command",
        nargs=argparse.REMAINDER,
        metavar="SCRIPT [ARGS] | -- CMD...",
        help="a Python script and its arguments, or -- and a whole command",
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
