"""The CPython builds on this machine."""

import os
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.helpers import ROOT

SUPPORTED = ("3.9", "3.10", "3.11", "3.12", "3.13", "3.14")
OWN_VERSION = sysconfig.get_python_version()
PYENV = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))


def builds_of(version):
    """pyenv's builds are shared; Debian's and conda-forge's are static."""
    found = {
        "pyenv": next(iter(sorted(PYENV.glob(f"versions/{version}.*/bin/python"))), None),
        "system": Path(f"/usr/bin/python{version}"),
        "conda-forge": ROOT / ".pythons" / version / "bin" / "python",
    }
    found = {origin: path for origin, path in found.items() if path and path.exists()}
    if not found and version == OWN_VERSION:
        return {"own": Path(sys.executable)}
    return found


def every_build(versions=SUPPORTED):
    parameters = []
    for version in versions:
        builds = builds_of(version)
        for place, (name, path) in enumerate(builds.items()):
            is_repeat = OWN_VERSION in versions and (version, place) != (OWN_VERSION, 0)
            marks = pytest.mark.other_python if is_repeat else ()
            parameters.append(pytest.param(path, id=f"{version}-{name}", marks=marks))
        if not builds:
            skip = pytest.mark.skip(reason=f"Python {version} is not installed")
            parameters.append(pytest.param(None, id=version, marks=skip))
    return parameters
