"""The user's data folder, where every watched session is recorded, and its size cap."""

from __future__ import annotations

import os
import re
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from mlwatch.errors import InputError
from mlwatch.recording import files, locks
from mlwatch.recording.storage import blocks
from mlwatch.units import GIB, format_bytes

DEFAULT_CAP = 2 * GIB
_OWN_NAME = re.compile(r"\d{4}-\d\d-\d\d_\d{6}_pid\d+_[0-9a-f]{4}\.mlwatch")


class _Settings(msgspec.Struct):
    cap_bytes: int


def folder() -> Path:
    import platformdirs  # only sessions with no output path need it

    return platformdirs.user_data_path("mlwatch", appauthor=False) / "recordings"


def _settings_path() -> Path:
    import platformdirs

    return platformdirs.user_config_path("mlwatch", appauthor=False) / "storage.json"


def _make_folder(path: Path) -> None:
    try:
        # Recordings hold command lines and source.
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot create {path}: {error.strerror}.",
            hint="Point XDG_DATA_HOME and XDG_CONFIG_HOME at folders that you can write to.",
        ) from error


def new_path(pid: int) -> Path:
    _make_folder(folder())
    return folder() / f"{time.strftime('%Y-%m-%d_%H%M%S')}_pid{pid}_{os.urandom(2).hex()}.mlwatch"


def is_own_name(path: Path) -> bool:
    """Whether `new_path` could have given this path."""
    return bool(_OWN_NAME.fullmatch(path.name)) and path.parent == folder()


def _stored_cap() -> int | None:
    """Return the saved size cap or the default, or None if the setting cannot be read."""
    try:
        size = msgspec.json.decode(_settings_path().read_bytes(), type=_Settings).cap_bytes
    except FileNotFoundError:
        return DEFAULT_CAP
    except (OSError, ValueError, msgspec.DecodeError):
        return None
    return size if size > 0 else None


def cap() -> int:
    return _stored_cap() or DEFAULT_CAP


def settings_problem() -> str | None:
    if _stored_cap():
        return None
    return (
        f"{_settings_path()} cannot be read, so no recording is deleted until the size cap is set "
        "again."
    )


def set_cap(size: int) -> None:
    if size <= 0:
        raise InputError("The size cap must be above zero.", hint="Give a size such as 2GiB.")
    _make_folder(_settings_path().parent)
    with files.new_file(_settings_path(), overwrite=True) as file:
        file.write(msgspec.json.encode(_Settings(int(size))))


def _automatic() -> list[tuple[Path, os.stat_result]]:
    """Return the automatic recordings with their file status, oldest first.

    A file that was renamed, linked or saved here is the user's own, and is left out.
    """
    found = []
    for path in folder().glob("*.mlwatch") if os.access(folder(), os.R_OK) else ():
        with suppress(OSError):
            if is_own_name(path) and path.is_file() and not path.is_symlink():
                with path.open("rb") as file:
                    preamble = blocks.read_preamble(file.read(blocks.FIRST_BLOCK))
                if preamble and preamble.flags & blocks.AUTOMATIC:
                    found.append((path, path.stat()))
    return sorted(found, key=lambda entry: entry[1].st_mtime_ns)


def recordings() -> list[Path]:
    """The automatic recordings, newest first."""
    return [path for path, _ in reversed(_automatic())]


def used() -> int:
    return sum(status.st_size for _, status in _automatic())


def prune() -> list[Path]:
    """Deletes the oldest automatic recordings until the rest fit, and returns their paths.

    The newest finished one always stays: it may be the only evidence of why a job died.
    """
    limit, entries = _stored_cap(), _automatic()
    if limit is None:
        return []
    excess = sum(status.st_size for _, status in entries) - limit
    finished = [entry for entry in entries if excess > 0 and not locks.is_in_use(entry[0])]
    deleted = []
    for path, status in finished[:-1]:
        if excess <= 0:
            break
        with suppress(OSError):
            path.unlink()
            excess -= status.st_size
            deleted.append(path)
    return deleted


def describe() -> str:
    usage = f"Automatic recordings use {format_bytes(used())} of {format_bytes(cap())}."
    return " ".join(filter(None, (usage, settings_problem())))
