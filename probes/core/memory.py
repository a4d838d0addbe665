"""Gauges of the job's memory, read from inside. None of them starts or waits for a device."""

from __future__ import annotations

import contextlib
import functools
import os
import sys

from .descriptors import OwnFile
from .framework import FRAMEWORKS

_STATM = "/proc/self/statm"
_MALLINFO = (
    *("arena", "ordblks", "smblks", "hblks", "hblkhd"),
    *("usmblks", "fsmblks", "uordblks", "fordblks", "keepcost"),
)


class _Libc:
    """Handles of our own, so that the argument types set here never reach the job's ctypes."""

    def __init__(self) -> None:
        import ctypes

        # PyDLL keeps the GIL, so that a reading belongs to the same instant as a stack.
        holding, releasing = ctypes.PyDLL(None), ctypes.CDLL(None)
        self.open, self.pread, self.close = holding.open, holding.pread, holding.close
        self.pread.argtypes = ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_long
        self.buffer = ctypes.c_char * 128
        self.page = os.sysconf("SC_PAGE_SIZE")
        self.trim = getattr(releasing, "malloc_trim", None)
        self.mallinfo = getattr(releasing, "mallinfo2", None)
        if self.mallinfo:
            fields = [(name, ctypes.c_size_t) for name in _MALLINFO]
            self.mallinfo.restype = type("Info", (ctypes.Structure,), {"_fields_": fields})


@functools.cache
def _libc() -> _Libc | None:
    try:
        return _Libc() if sys.platform == "linux" else None
    except (ImportError, OSError, AttributeError):
        return None


def _read_resident(libc: _Libc, descriptor: int) -> int | None:
    buffer = libc.buffer()
    libc.pread(descriptor, buffer, 127, 0)
    pages = buffer.value.split()
    return (int(pages[1]) - int(pages[2])) * libc.page if len(pages) == 7 else None


def resident() -> int | None:
    """RSS, less mapped files."""
    libc = _libc()
    descriptor = libc.open(_STATM.encode(), os.O_RDONLY | os.O_CLOEXEC) if libc else -1
    if libc is None or descriptor < 0:
        return None
    try:
        return _read_resident(libc, descriptor)
    finally:
        libc.close(descriptor)


class OpenGauge:
    """Reads what `resident` does, at a third of the cost, from a file that it keeps open."""

    def __init__(self) -> None:
        self._libc, self._file = _libc(), None
        with contextlib.suppress(OSError):
            self._file = OwnFile(_STATM, os.O_RDONLY) if self._libc else None

    def read(self) -> int | None:
        return _read_resident(self._libc, self._file.number) if self._libc and self._file else None

    def close(self) -> None:
        if self._file:
            self._file.close()


def heap() -> tuple[int, int] | None:
    """The bytes that glibc's malloc has handed out, and those it keeps. Walks every free chunk."""
    libc = _libc()
    if libc is None or libc.mallinfo is None:
        return None
    info = libc.mallinfo()
    # An empty heap means that another allocator, such as jemalloc, has taken over.
    return (info.uordblks + info.hblkhd, info.fordblks) if info.arena > 2**20 else None


def can_trim_heap() -> bool:
    libc = _libc()
    return bool(libc and libc.trim)


def trim_heap() -> None:
    libc = _libc()
    if libc and libc.trim:
        libc.trim(0)


def host_level(gauge: OpenGauge | None = None) -> int | None:
    """Resident memory, less what the frameworks' allocators keep from earlier peaks."""
    level = gauge.read() if gauge else resident()
    pools = filter(None, (framework.host_pool() for framework in FRAMEWORKS))
    return None if level is None else level - sum(peak - live for live, peak in pools)
