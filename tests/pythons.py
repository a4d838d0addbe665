"""The CPython builds on this machine."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.helpers import ROOT

SUPPORTED = ("3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.15")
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


def if_present(name, path):
    """One of the builds that `make test-slow` sets up."""
    is_there = path is not None and path.exists()
    skip = pytest.mark.skipif(not is_there, reason=f"there is no {name} build of Python here")
    return pytest.param(path, id=name, marks=[pytest.mark.slow, skip])


def on_glibc(release):
    name = f"glibc-{release}"
    return if_present(name, ROOT / ".pythons" / name / "bin" / "python3-old-glibc")


def _standalone_build():
    """uv installs python-build-standalone's builds, and Google's gcloud brings one along."""
    of_uv = Path(os.environ.get("UV_PYTHON_INSTALL_DIR", Path.home() / ".local/share/uv/python"))
    found = [
        path
        for version in SUPPORTED
        for path in of_uv.glob(f"cpython-{version}.*-gnu/bin/python3")
        if "freethreaded" not in str(path)
    ]
    if gcloud := shutil.which("gcloud"):
        found += Path(gcloud).resolve().parents[1].glob("platform/bundledpythonunix/bin/python3")
    return next(iter(found), None)


FREE_THREADED = if_present("free-threaded", ROOT / ".pythons" / "3.14t" / "bin" / "python")
STANDALONE = if_present("standalone", _standalone_build())
MUSL = if_present("musl", ROOT / ".pythons" / "musl" / "python" / "python3")
STATIC_MUSL = if_present(
    "static-musl", ROOT / ".pythons" / "musl" / "python" / "static" / "python3"
)
