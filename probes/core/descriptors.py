"""Keep the probe's descriptors apart from the job's."""

from __future__ import annotations

import os

from .unpatched import close

_STANDARD_STREAMS = 3


def above_standard_streams(descriptor: int) -> int:
    """Moves it above 2, since a job that has closed a stream may still write to its number."""
    if descriptor >= _STANDARD_STREAMS:
        return descriptor
    try:
        return above_standard_streams(os.dup(descriptor))
    finally:
        close(descriptor)


class OwnFile:
    """A file of the probe's. The job may close it, and be given its number for another."""

    def __init__(self, path: str, flags: int) -> None:
        self.number = above_standard_streams(os.open(path, flags, 0o600))
        self._identity = os.fstat(self.number)

    def is_open(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self.number), self._identity)
        except OSError:
            return False

    def close(self) -> None:
        if self.is_open():
            close(self.number)
        self.number = -1
