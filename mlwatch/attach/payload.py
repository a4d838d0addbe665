"""The probe as one piece of Python text."""

from __future__ import annotations

import functools
import os

from mlwatch import probes
from mlwatch.probes import bootstrap


def probe_sources() -> dict[str, str]:
    return bootstrap.read_sources(os.path.dirname(probes.__file__))


@functools.cache
def payload() -> str:
    """One expression, which binds no name in `__main__` and prints nothing if it fails."""
    file = f"{bootstrap.FILE_PREFIX}bootstrap.py"
    program = (
        "try:\n"
        f"    exec(compile(sources['bootstrap.py'], '{file}', 'exec'))\n"
        "    start(sources)\n"
        "except BaseException:\n"
        "    pass\n"
    )
    names = {"__name__": "_mlwatch_bootstrap", "sources": probe_sources()}
    return f"__import__('builtins').exec({program!a}, {names!a})\n"
