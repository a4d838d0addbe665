"""Keep the probe's descriptors apart from the job's."""

from __future__ import annotations

import os

from .unpatched import close

_STANDARD_STREAMS = 3


def above_standard_streams(descriptor: int) -> int:
    """Move a descriptor to a number above 2, and return that number.

    A job that has closed a standard stream may still write to the stream's number.
    """
    if descriptor >= _STANDARD_STREAMS:
        return descriptor
    try:
        return above_standard_streams(os.dup(descriptor))
    finally:
        close(descriptor)


class OwnFile:
    """A file that the probe keeps open, and that can tell whether its descriptor is still its own.

    The job may close the descriptor, and then be given the same number for another file.
    """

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
