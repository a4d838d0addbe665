"""What Linux says of a process."""

from __future__ import annotations

import contextlib
import os
import re
import weakref
from pathlib import Path
from typing import NamedTuple

import psutil

_PYTHON_NAME = re.compile(r"(lib)?(python|pypy)", re.IGNORECASE)
_SIZES = re.compile(rb"\n(VmHWM|RssShmem):\s*(\d+)")


class Mapping(NamedTuple):
    start: int
    end: int
    permissions: str
    offset: int
    path: str

    @property
    def name(self) -> str:
        return self.path.removesuffix(" (deleted)").rpartition("/")[2]


def mappings(pid: int) -> list[Mapping]:
    found = []
    for line in Path(f"/proc/{pid}/maps").read_text(errors="surrogateescape").splitlines():
        span, permissions, offset, _, _, *path = line.split(maxsplit=5)
        start, end = (int(address, 16) for address in span.split("-"))
        found.append(Mapping(start, end, permissions, int(offset, 16), "".join(path)))
    return found


def status(pid: int, thread: int | None = None) -> dict[str, str]:
    """Return the fields of /proc's status file, or {} if the process or /proc is missing."""
    try:
        text = Path(f"/proc/{pid}/task/{thread or pid}/status").read_text(errors="replace")
    except OSError:
        return {}
    return {name: value.strip() for name, _, value in (x.partition(":") for x in text.splitlines())}


def handles(pid: int, number: int) -> bool:
    """Whether the process has a handler for that signal. False where that cannot be told."""
    return bool(int(status(pid).get("SigCgt", "0"), 16) >> (number - 1) & 1)


def size_in(status: dict[str, str], name: str) -> int:
    return 1024 * int(status.get(name, "0").split()[0])


class Memory(NamedTuple):
    rss: int
    shared: int  # mapped files and shared memory
    data: int | None


class MemoryFiles:
    """Reads a process's memory figures from /proc, many times a second.

    The files stay open, since opening them takes longer than reading them.
    """

    def __init__(self, pid: int) -> None:
        self._pid, self._page = pid, os.sysconf("SC_PAGE_SIZE")
        self._statm, self._status = (self._open(name) for name in ("statm", "status"))

    def _open(self, name: str) -> int:
        try:
            descriptor = os.open(f"/proc/{self._pid}/{name}", os.O_RDONLY)
        except FileNotFoundError:
            raise psutil.NoSuchProcess(self._pid) from None
        weakref.finalize(self, os.close, descriptor)
        return descriptor

    def _read(self, descriptor: int) -> bytes:
        try:
            return os.pread(descriptor, 2**14, 0)
        except ProcessLookupError:
            raise psutil.NoSuchProcess(self._pid) from None

    def memory(self) -> Memory:
        _, rss, shared, _, _, data, _ = map(int, self._read(self._statm).split())
        return Memory(rss * self._page, shared * self._page, data * self._page)

    def high_water_and_shared_memory(self) -> tuple[int, int]:
        sizes = dict(_SIZES.findall(self._read(self._status)))
        return 1024 * int(sizes.get(b"VmHWM", 0)), 1024 * int(sizes.get(b"RssShmem", 0))


def program_mark(pid: int) -> bytes | None:
    """Return bytes that change at each exec, since they hold randomly chosen addresses."""
    try:
        return Path(f"/proc/{pid}/auxv").read_bytes()
    except OSError:
        return None


def threads(pid: int) -> list[int]:
    return sorted(int(entry.name) for entry in Path(f"/proc/{pid}/task").iterdir())


def yama_scope() -> int | None:
    try:
        return int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text())
    except OSError:
        return None


def is_python(process: psutil.Process) -> bool | None:
    try:
        if _PYTHON_NAME.match(os.path.basename(process.exe())):
            return True
        mapped = mappings(process.pid)
    except (psutil.Error, OSError):
        with contextlib.suppress(psutil.Error):
            if any(_PYTHON_NAME.match(os.path.basename(word)) for word in process.cmdline()[:1]):
                return True
        return None
    return any(_PYTHON_NAME.match(each.name) or ".cpython-" in each.name for each in mapped)
