"""scripts/system-packages.sh, with a real apt whose folders are all the test's own."""

import fcntl
import os
import shutil
import subprocess

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.skipif(
    not shutil.which("apt-get") or os.geteuid() != 0, reason="needs apt, and root to skip sudo"
)
# With `false` for Python, the script takes this package to be missing.
COMMAND = [ROOT / "scripts" / "system-packages.sh", "false", "venv"]
INSTALLED = """\
Package: python3-venv
Status: install ok installed
Architecture: all
Version: 1
"""
LISTS_LOCK = "var/lib/apt/lists/lock"
LOCKS = [LISTS_LOCK, "var/lib/dpkg/lock-frontend", "var/lib/dpkg/lock"]


@pytest.fixture
def apt_root(tmp_path, monkeypatch):
    """It has no sources, so apt calls nobody."""
    for folder in ("var/lib/apt/lists", "var/lib/dpkg", "var/cache/apt/archives", "etc/apt"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "etc/apt/sources.list").touch()
    status = tmp_path / "var/lib/dpkg/status"
    status.write_text(INSTALLED)
    (tmp_path / "apt.conf").write_text(f'Dir "{tmp_path}"; Dir::State::status "{status}";\n')
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    return tmp_path


@pytest.mark.parametrize("lock", LOCKS)
def test_it_waits_for_another_program_that_uses_apt(apt_root, lock):
    with (apt_root / lock).open("w") as held:
        fcntl.lockf(held, fcntl.LOCK_EX)
        with subprocess.Popen(COMMAND, stderr=subprocess.PIPE, text=True) as script:
            assert any("Waiting for it" in line for line in script.stderr)
            held.close()
            assert script.wait() == 0, script.stderr.read()


def test_it_gives_up_in_the_end_and_names_the_lock(apt_root, monkeypatch):
    monkeypatch.setenv("APT_LOCK_WAIT_S", "0")
    with (apt_root / LISTS_LOCK).open("w") as held:
        fcntl.lockf(held, fcntl.LOCK_EX)
        done = subprocess.run(COMMAND, capture_output=True, text=True)
    assert (done.returncode, LISTS_LOCK in done.stderr) == (1, True)


def test_it_does_not_wait_after_another_failure(apt_root):
    (apt_root / "var/lib/dpkg/status").write_text("")
    done = subprocess.run(COMMAND, capture_output=True, text=True)
    assert (done.returncode, "Waiting" in done.stderr) == (1, False)
    assert "Unable to locate package python3-venv" in done.stderr
