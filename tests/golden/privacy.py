"""Finds what a recording gives away about the machine that made it."""

import getpass
import re
import socket

import msgspec

from mlwatch.recording.records import Source
from tests.golden.cases import STAGE

ABSOLUTE_PATH = re.compile(r"(?<![\w./)\]])/[\w.-]+/[\w./-]*")


def private_details(recording):
    """Paths outside the stage, and this machine's host and user names."""
    records = [recording.header, *recording.all_records()]
    text = " ".join([*recording.names(), *_strings(msgspec.to_builtins(records))])
    paths = {path for path in ABSOLUTE_PATH.findall(text) if not path.startswith(f"{STAGE}/")}
    # The jobs' own source may happen to have a user's name as a word.
    observed = [record for record in records if not isinstance(record, Source)]
    words = re.findall(r"[\w.-]+", " ".join(_strings(msgspec.to_builtins(observed), keys=False)))
    return paths | ({socket.gethostname(), getpass.getuser()} & set(words))


def _strings(value, keys=True):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _strings([*value, *value.values()] if keys else [*value.values()], keys)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _strings(item, keys)
