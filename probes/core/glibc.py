"""Reads and trims the heap of glibc's malloc, in whichever way the job's glibc allows."""

from __future__ import annotations

import os
import re
from typing import Any, NamedTuple

_MALLINFO = (
    *("arena", "ordblks", "smblks", "hblks", "hblkhd"),
    *("usmblks", "fsmblks", "uordblks", "fordblks", "keepcost"),
)
# Before 2.33 there is only `mallinfo`, whose counts start again from zero here.
_WRAP = 2**32
# Before this, `malloc_info` reads a thread's heap without its lock, while it may be unmapped.
_SAFE_MALLOC_INFO = (2, 27)
_MOST_DISAGREEMENT = _WRAP // 8
_TOTAL = re.compile(rb'type="(\w+)"[^>]* size="(\d+)"')


class Heap(NamedTuple):
    in_arenas: int  # both handed out and free
    free: int
    mapped: int  # large blocks, each in a mapping of its own


def release() -> tuple[int, int] | None:
    """Return glibc's major and minor version, or None under another libc, such as musl."""
    try:
        match = re.match(r"glibc (\d+)\.(\d+)", os.confstr("CS_GNU_LIBC_VERSION") or "")
    except (AttributeError, OSError, ValueError):
        return None
    return (int(match[1]), int(match[2])) if match else None


def unwrapped(wrapped: int, rough: int) -> int:
    difference = (wrapped - rough + _WRAP // 2) % _WRAP - _WRAP // 2
    # A wide gap means that the job changed its heap between the two readings.
    return max(rough + difference, 0) if abs(difference) < _MOST_DISAGREEMENT else rough


class Malloc:
    def __init__(self, release: tuple[int, int]) -> None:
        import ctypes

        self._ctypes, self._release = ctypes, release
        # By name, since a preloaded tcmalloc has functions of the same names for its own heap.
        self._libc: Any = ctypes.CDLL("libc.so.6")
        self.wraps = not hasattr(self._libc, "mallinfo2")
        self._mallinfo = self._libc.mallinfo if self.wraps else self._libc.mallinfo2
        fields = [(name, ctypes.c_uint if self.wraps else ctypes.c_size_t) for name in _MALLINFO]
        self._mallinfo.restype = type("Info", (ctypes.Structure,), {"_fields_": fields})
        self._libc.open_memstream.restype = ctypes.c_void_p
        # A stream's text comes from whichever malloc is in force.
        self._free = ctypes.CDLL(None).free

    def trim(self) -> None:
        self._libc.malloc_trim(0)

    def counts(self) -> Heap:
        """Return the heap's sizes from `mallinfo`. Before glibc 2.33 they wrap around at 4 GiB."""
        info = self._mallinfo()
        return Heap(info.arena, info.fordblks, info.hblkhd)

    def read(self, most: int | None) -> Heap | None:
        """Return the heap's sizes, corrected for wrap-around, or None if they cannot be found.

        `most` is a size that the heap is known not to exceed.
        """
        if not self.wraps or (most is not None and most < _WRAP):
            return self.counts()
        # `malloc_info` does not wrap, but until 2.31 it may leave out each arena's last free chunk.
        rough = self._totals() if self._release >= _SAFE_MALLOC_INFO else None
        return Heap(*map(unwrapped, self.counts(), rough)) if rough else None

    def _totals(self) -> Heap | None:
        ctypes = self._ctypes
        text, length = ctypes.c_char_p(), ctypes.c_size_t()
        stream = self._libc.open_memstream(ctypes.byref(text), ctypes.byref(length))
        if not stream:
            return None
        try:
            self._libc.malloc_info(0, ctypes.c_void_p(stream))
        finally:
            self._libc.fclose(ctypes.c_void_p(stream))
            report = text.value or b""
            self._free(text)
        if not report.endswith(b"</malloc>\n"):  # there was no memory for the rest
            return None
        sizes = dict(_TOTAL.findall(report.rpartition(b"</heap>")[2]))
        free = int(sizes[b"fast"]) + int(sizes[b"rest"])
        return Heap(int(sizes[b"current"]), free, int(sizes[b"mmap"]))
