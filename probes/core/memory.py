"""Gauges of the job's memory, read from inside. None of them starts or waits for a device."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from typing import Any

from .atomic import ask
from .descriptors import OwnFile
from .frames import imported
from .waiting import read_while_others_wait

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


def tensorflow_context() -> Any:
    """The eager context, only if the job has already started it."""
    module = imported("tensorflow.python.eager.context")
    context = module and module.context_safe()
    return context if context is not None and context._initialized else None


def tensorflow_host() -> tuple[int, int] | None:
    """Bytes in use and at the peak in TensorFlow's host allocator, which counts under oneDNN."""
    context = tensorflow_context()
    if context is None:
        return None
    try:
        info = context.get_memory_info("CPU:0")
    except ValueError:
        return None
    return (info["current"], info["peak"]) if info["peak"] else None


def host_level(gauge: OpenGauge | None = None) -> int | None:
    """Resident memory, less what TensorFlow's allocator keeps from earlier peaks."""
    level, pool = gauge.read() if gauge else resident(), tensorflow_host()
    return level if level is None or pool is None else level - (pool[1] - pool[0])


def cuda() -> Any:
    """`torch.cuda`, only if the job has already started it."""
    torch = imported("torch")
    return torch.cuda if torch and torch.cuda.is_initialized() else None


def cuda_stats(index: int) -> dict[str, Any] | None:
    """The caching allocator's counters. None while it is not safe to ask, or if it has none.

    PyTorch takes the allocator's mutex while it keeps the GIL, and an allocator that calls into
    Python, as vLLM's does, takes them in the other order (pytorch 97833). So no other thread may
    be anywhere that it could allocate.
    """
    try:
        counters = ask(imported("torch")._C._cuda_memoryStats, index)
        stats: dict[str, Any] | None = read_while_others_wait(counters)
    except RuntimeError:  # a pluggable allocator, such as RMM's
        return None
    return stats
