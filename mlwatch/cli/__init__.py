"""The command line. Each command's module has a `register`, and imports heavy parts lazily."""

from __future__ import annotations

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence

from mlwatch import __version__
from mlwatch.cli.output import complain
from mlwatch.errors import MlwatchError

COMMAND_MODULES: tuple[str, ...] = (
    "window",
    "ps",
    "doctor",
    "inject",
    "record",
    "apply",
    "report",
    "export",
    "storage",
    "serve",
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mlwatch",
        description="Watch, diagnose and repair a running TensorFlow or PyTorch job. "
        "With no command, opens the window with a picker of running jobs.",
    )
    parser.add_argument("--version", action="version", version=f"mlwatch {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name in COMMAND_MODULES:
        importlib.import_module(f"{__name__}.{name}").register(parser, commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    try:
        code = int(args.run(args))
        sys.stdout.flush()
    except MlwatchError as error:
        complain(error)
        return error.exit_code
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # The reader left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return code
