"""How mlwatch's ssh takes part in the user's shared connections (ControlMaster).

It uses one that exists, and never starts one: the user's later sessions would join it, and end
when mlwatch does. And it stops using one that has gone silent, since ssh takes hours to notice.
"""

from __future__ import annotations

import os
import shlex
import subprocess
from itertools import pairwise

MOST_JUMPS = 8
_NEVER_MASTER = ("-o", "ControlMaster=no")
_ALONE = ("-o", "ControlPath=none")
# The hosts whose last connection went silent.
silent_hosts: set[str] = set()


def options_for(client: list[str], host: str, *, alone: bool) -> list[str]:
    own = [*_NEVER_MASTER, *(_ALONE if alone else ())]
    # On Windows, OpenSSH shares no connections.
    is_openssh = os.name == "posix" and os.path.basename(client[0]) == "ssh"
    return [*own, *(_through_jumps(client, [], host, own, MOST_JUMPS) if is_openssh else ())]


def _through_jumps(
    client: list[str], given: list[str], host: str, own: list[str], most: int
) -> list[str]:
    """ProxyJump as the ProxyCommand that it stands for, since ssh hands no option on to a jump."""
    asked = [*client, *given, "-G", "--", host]
    settings = subprocess.run(
        asked, stdin=subprocess.DEVNULL, capture_output=True, text=True
    ).stdout
    rows = (line.partition(" ") for line in settings.splitlines())
    jumps = next((value for name, _, value in rows if name == "proxyjump"), "")
    if not jumps or not most:
        return given
    earlier, _, last = jumps.rpartition(",")
    last = last if "://" in last else f"ssh://{last}"
    files = [word for pair in pairwise(client) if pair[0] == "-F" for word in pair]
    plain = [client[0], *files]
    onward = _through_jumps(plain, ["-J", earlier] if earlier else [], last, own, most - 1)
    start, end = (
        shlex.join(words).replace("%", "%%") for words in ([*plain, *own, *onward], [last])
    )
    return ["-o", f"ProxyCommand={start} -W '[%h]:%p' -- {end}"]
