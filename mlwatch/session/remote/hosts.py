"""Names of other machines, and how mlwatch is started on each."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mlwatch.errors import InputError

MOST_REMEMBERED = 50
# ssh puts the name into ProxyCommand lines, so nothing that a shell or getopt would act on.
_HOST = re.compile(r"(?:ssh://)?(?:\w[\w.+@-]*@)?(?:\w[\w.%:+-]*|\[[\w.%:]+\](?::\d+)?)")


class Target(NamedTuple):
    host: str | None
    pid: int
    slurm_part: str = ""  # after a Slurm job's number: `_1` for a task, `+1` for a component


def check_host(text: str) -> str:
    if not _HOST.fullmatch(text):
        raise InputError(
            f"{text!r} is not a host.",
            hint="Write it as for ssh: gpu1, me@gpu1, ssh://me@gpu1:2222 or an alias of yours.",
        )
    return text


def parse_target(text: str) -> Target:
    host, colon, pid = text.strip().rpartition(":")
    if not re.fullmatch(r"[+-]?[0-9]{1,18}", pid):
        raise InputError(f"{text!r} names no process.", hint="Give a PID, or [USER@]HOST:PID.")
    return Target(check_host(host) if colon else None, int(pid))


def _path() -> Path:
    import platformdirs

    return platformdirs.user_config_path("mlwatch", appauthor=False) / "hosts.json"


def remembered() -> dict[str, str]:
    """Return the hosts that have worked, latest first, each with its mlwatch command or ''."""
    import msgspec

    try:
        return msgspec.json.decode(_path().read_bytes(), type=dict[str, str])
    except (OSError, ValueError, msgspec.DecodeError):
        return {}


def remember(host: str, command: str) -> None:
    import msgspec

    from mlwatch.recording import files

    others = [entry for entry in remembered().items() if entry[0] != host]
    with suppress(OSError, InputError):  # it only saves typing
        _path().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with files.new_file(_path(), overwrite=True) as file:
            file.write(msgspec.json.encode(dict([(host, command), *others][:MOST_REMEMBERED])))
