"""The TensorFlow and PyTorch processes on this machine."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path

import msgspec
import psutil

from mlwatch.attach.target import is_python
from mlwatch.recording import mask_secrets
from mlwatch.sampling import nvml

_LIBRARIES = {"torch": b"/libtorch_python", "tensorflow": b"/libtensorflow_framework"}
_OPTIONS_WITH_A_VALUE = ("-W", "-X", "--check-hash-based-pycs")


class JobInfo(msgspec.Struct, frozen=True, kw_only=True):
    pid: int
    script: str
    cmdline: list[str]
    frameworks: list[str]
    rss: int
    gpu: int | None
    age_s: float
    user: str


def script_of(cmdline: list[str]) -> str:
    words = iter(cmdline[1:])
    for word in words:
        if word in _OPTIONS_WITH_A_VALUE:
            next(words, None)
        elif word == "-m":
            return f"-m {next(words, '')}"
        elif word == "-c" or not word.startswith("-"):
            return os.path.basename(word)
    return os.path.basename(cmdline[0]) if cmdline else ""


def frameworks_of(pid: int) -> list[str]:
    """Those whose libraries the process has loaded. Empty where its memory map is closed to us."""
    try:
        mapped = Path(f"/proc/{pid}/maps").read_bytes()
    except OSError:
        return []
    return [name for name, library in _LIBRARIES.items() if library in mapped]


def _is_worker(process: psutil.Process, cmdline: list[str]) -> bool:
    parent = process.parent()
    forked = parent is not None and parent.cmdline() == cmdline
    return forked and bool(parent and frameworks_of(parent.pid))


def list_jobs() -> list[JobInfo]:
    """The largest first. Forked loader workers are part of their parent's job."""
    gpu_memory, jobs = nvml.memory_by_process(), []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error), process.oneshot():
            frameworks = frameworks_of(process.pid) if is_python(process) else []
            if frameworks and not _is_worker(process, process.cmdline()):
                cmdline = mask_secrets(readable(process.cmdline()))
                job = JobInfo(
                    pid=process.pid,
                    script=script_of(cmdline),
                    cmdline=cmdline,
                    frameworks=frameworks,
                    rss=process.memory_info().rss,
                    gpu=gpu_memory.get(process.pid),
                    age_s=max(time.time() - process.create_time(), 0.0),
                    user=process.username(),
                )
                jobs.append(job)
    return sorted(jobs, key=lambda job: -job.rss)


def readable(words: list[str]) -> list[str]:
    """Bytes that are not UTF-8 cannot be stored as text."""
    return [word.encode(errors="replace").decode() for word in words]
