"""Helpers for printing a command's results, progress and errors."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Callable
from typing import TypeAlias, TypeVar

from mlwatch.errors import InputError, MlwatchError

T = TypeVar("T")
Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def argument_type(parse: Callable[[str], T]) -> Callable[[str], T]:
    def convert(text: str) -> T:
        try:
            return parse(text)
        except InputError as error:
            raise argparse.ArgumentTypeError(f"{error.message} {error.hint}") from None

    return convert


def plain(text: str) -> str:
    """Replace control characters, so that text from a job or a file cannot steer the terminal."""
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text)


def progress(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def complain(error: MlwatchError) -> None:
    progress(f"mlwatch: {error.message}\n{error.hint}")


def print_json(value: object) -> None:
    import msgspec

    # As bytes, since JSON is UTF-8 whatever the terminal's encoding.
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n")
    sys.stdout.buffer.flush()
