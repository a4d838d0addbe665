"""What Linux says of a process."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import NamedTuple

import psutil

_PYTHON_NAME = re.compile(r"(lib)?(python|pypy)", re.IGNORECASE)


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
    """Empty where the process has gone, or the system has no /proc."""
    try:
        text = Path(f"/proc/{pid}/task/{thread or pid}/status").read_text(errors="replace")
    except OSError:
        return {}
    return {name: value.strip() for name, _, value in (x.partition(":") for x in text.splitlines())}


def size_in(status: dict[str, str], name: str) -> int:
    return 1024 * int(status.get(name, "0").split()[0])


def program_mark(pid: int) -> bytes | None:
    """Changes at each exec, since it holds addresses that are chosen at random."""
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
