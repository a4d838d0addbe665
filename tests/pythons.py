"""The CPython builds on this machine."""

import os
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT

SUPPORTED = ("3.9", "3.10", "3.11", "3.12", "3.13", "3.14")
PYENV = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))


def builds_of(version):
    """pyenv's builds are shared; Debian's and conda-forge's are static."""
    found = {
        "pyenv": next(iter(sorted(PYENV.glob(f"versions/{version}.*/bin/python"))), None),
        "system": Path(f"/usr/bin/python{version}"),
        "conda-forge": ROOT / ".pythons" / version / "bin" / "python",
    }
    found = {origin: path for origin, path in found.items() if path and path.exists()}
    if not found and sys.version.startswith(f"{version}."):
        return {"own": Path(sys.executable)}
    return found


def every_build(versions=SUPPORTED):
    parameters = []
    for version in versions:
        builds = builds_of(version)
        parameters += [pytest.param(path, id=f"{version}-{name}") for name, path in builds.items()]
        if not builds:
            skip = pytest.mark.skip(reason=f"Python {version} is not installed")
            parameters.append(pytest.param(None, id=version, marks=skip))
    return parameters
