"""Share each `mlwatch watch`'s verdicts, through files, with the window and other watchers."""

from __future__ import annotations

import os
import platform
from contextlib import suppress
from pathlib import Path

import msgspec
import platformdirs
import psutil

from mlwatch.errors import InputError
from mlwatch.recording import files


class Posted(msgspec.Struct, frozen=True):
    pids: list[int]
    verdict: str
    tone: str
    sends_alerts: bool


def _folder() -> Path:
    # The machines of a cluster share one home.
    return platformdirs.user_state_path("mlwatch", appauthor=False) / "watching" / platform.node()


def post(jobs: list[Posted]) -> None:
    path = _folder() / f"{os.getpid()}.json"
    with suppress(OSError, InputError):  # watching matters more
        if not jobs:
            path.unlink()
            return
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with files.new_file(path, overwrite=True) as file:
            file.write(msgspec.json.encode(jobs))


def _is_current(path: Path) -> bool:
    """Return whether the watcher that wrote this file still runs.

    It may have been killed, and another process may have its PID by now.
    """
    try:
        watcher = psutil.Process(int(path.stem))
        is_same = watcher.create_time() <= path.stat().st_mtime + 1
        return is_same and watcher.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def read(*, others_only: bool = False) -> dict[int, Posted]:
    """Return the posted verdicts, by the PID of each of a job's processes."""
    found: dict[int, Posted] = {}
    for path in _folder().glob("*.json"):
        with suppress(OSError, ValueError, psutil.Error, msgspec.DecodeError):
            if not _is_current(path):
                path.unlink()
            elif not (others_only and path.stem == str(os.getpid())):
                jobs = msgspec.json.decode(path.read_bytes(), type=list[Posted])
                found |= {pid: job for job in jobs for pid in job.pids}
    return found
