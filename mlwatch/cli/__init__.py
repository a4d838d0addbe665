"""The command line. Each command's module has a `register`, and imports heavy parts lazily."""

from __future__ import annotations

import argparse
import gc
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
# New objects. At the usual 700, the collector takes a good part of the time to start.
COLLECT_AFTER = 20_000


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


def _load_numpy() -> None:
    """Without its BLAS threads, which would spin on the job's cores. No child inherits this."""
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        importlib.import_module("numpy")
        del os.environ["OPENBLAS_NUM_THREADS"]


def main(argv: Sequence[str] | None = None) -> int:
    gc.set_threshold(COLLECT_AFTER)
    _load_numpy()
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
