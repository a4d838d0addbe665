"""The probe as one piece of Python text."""

from __future__ import annotations

import binascii
import functools
import marshal
import os
import sys
from importlib.util import MAGIC_NUMBER

from mlwatch import probes
from mlwatch.attach import cache
from mlwatch.probes import bootstrap


@functools.cache
def probe_sources() -> dict[str, str]:
    """Read once, so that an upgrade on disk does not change the probe of a running monitor."""
    return bootstrap.read_sources(os.path.dirname(probes.__file__))


@functools.cache
def probe_mark() -> str:
    return bootstrap.mark_of(probe_sources())


def payload(final_version: tuple[int, int] | None = None) -> str:
    """One expression, which binds no name in `__main__` and prints nothing if it fails.

    `final_version` is that of the job's Python, if it is a final release. Where the monitor runs
    the same, the probe goes in compiled, and the job is spared that work.
    """
    sources, magic = probe_sources(), None
    files = None
    if final_version == sys.version_info[:2] and sys.version_info.releaselevel == "final":
        files = cache.fetch(f"probe {probe_mark()} {sys.version} {MAGIC_NUMBER.hex()}", _compiled)
        magic = files and MAGIC_NUMBER
    program = (
        "try:\n"
        f"    exec(compile(bootstrap, '{bootstrap.FILE_PREFIX}bootstrap.py', 'exec'))\n"
        f"    start(sources, {probe_mark()!a}, {magic!a})\n"
        "except BaseException:\n"
        "    pass\n"
    )
    names = (
        f"{{'__name__': '_mlwatch_bootstrap', 'bootstrap': {sources['bootstrap.py']!a}, "
        f"'sources': {files.decode() if files else ascii(sources)}}}"
    )
    return f"__import__('builtins').exec({program!a}, {names})\n"


def _compiled() -> bytes:
    """The text of a dictionary, with each file's marshalled code in base64."""
    files = {
        file: binascii.b2a_base64(marshal.dumps(bootstrap.compile_file(file, source))).decode()
        for file, source in probe_sources().items()
    }
    return ascii(files).encode()
