"""Errors that carry their own advice, worded once for the window and the terminal."""

from __future__ import annotations

from enum import IntEnum


class ExitCode(IntEnum):
    DONE = 0
    GATE_TRIPPED = 1
    BAD_INPUT = 2
    CANNOT_ATTACH = 3
    REMEDY_FAILED = 4


class MlwatchError(Exception):
    """An error for the user: `message` says what failed and why, and `hint` what to do next."""

    exit_code = ExitCode.BAD_INPUT

    def __init__(self, message: str, *, hint: str) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class InputError(MlwatchError):
    """Bad usage, an unreadable input or an unwritable output."""


class AttachError(MlwatchError):
    """The probe cannot get into a process. `command` is a shell line that would let it in."""

    exit_code = ExitCode.CANNOT_ATTACH

    def __init__(self, message: str, *, hint: str, command: str | None = None) -> None:
        super().__init__(message, hint=hint)
        self.command = command
