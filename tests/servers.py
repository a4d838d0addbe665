"""The programs that scripts/test-servers.sh provides, and ports on loopback for them."""

import os
import shutil
import socket

import pytest

from tests.helpers import ROOT

TOOLS = ROOT / ".tools"
UNPACKED = TOOLS / "debian" / "usr"
_FOLDERS = (
    TOOLS / "openssh" / "bin",
    TOOLS / "prometheus" / "bin",
    os.environ["PATH"],
    "/usr/sbin",
    UNPACKED / "bin",
    UNPACKED / "sbin",
)


def program(name):
    path = shutil.which(name, path=os.pathsep.join(map(str, _FOLDERS)))
    return path or pytest.skip(f"there is no {name}; scripts/test-servers.sh could not fetch one")


def environment():
    """With the libraries of packages that were only unpacked."""
    libraries = os.pathsep.join(map(str, UNPACKED.parent.glob("**/lib/*-linux-gnu")))
    return os.environ | ({"LD_LIBRARY_PATH": libraries} if libraries else {})


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def is_open(port):
    with socket.socket() as caller:
        return caller.connect_ex(("127.0.0.1", port)) == 0
