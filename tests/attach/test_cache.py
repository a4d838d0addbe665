"""The cache of compiled probe code and of symbols gives back only what this user has put in."""

import os
import shutil
import sys

import pytest

from mlwatch.attach import cache, connect, find_process

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
STRANGER = 54321


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "mlwatch"


def test_what_was_made_is_kept_by_its_key(folder):
    assert cache.fetch("a", lambda: b"first") == b"first"
    assert cache.fetch("a", lambda: b"again") == b"first"
    assert cache.fetch("b", lambda: b"other") == b"other"
    assert folder.stat().st_mode & 0o777 == 0o700


def replace_with_another_keys(file):
    cache.fetch("b", lambda: b"first")
    (other,) = set(file.parent.iterdir()) - {file}
    shutil.copy(other, file)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda file: file.write_bytes(b""),
        lambda file: file.write_bytes(file.read_bytes()[:-1] + b"?"),
        lambda file: file.chmod(0o666),
        replace_with_another_keys,
        pytest.param(lambda file: os.chown(file, STRANGER, -1), marks=as_root),
    ],
)
def test_a_damaged_or_foreign_file_is_made_anew(folder, spoil):
    cache.fetch("a", lambda: b"first")
    spoil(*folder.iterdir())
    assert cache.fetch("a", lambda: b"anew") == b"anew"
    assert cache.fetch("a", lambda: b"again") == b"anew"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda folder: folder.chmod(0o777),
        pytest.param(lambda folder: os.chown(folder, STRANGER, -1), marks=as_root),
        pytest.param(lambda folder: os.chown(folder.parent, STRANGER, -1), marks=as_root),
    ],
)
def test_a_folder_that_another_user_can_write_is_not_used(folder, spoil, start_job):
    folder.mkdir()
    spoil(folder)
    assert cache.fetch("a", lambda: b"first") is None
    connect(find_process(start_job("plain_python").pid)).close()
    assert not list(folder.iterdir())


def test_the_cache_is_bounded(folder):
    for number in range(cache.MOST_FILES + 3):
        cache.fetch(str(number), lambda: b"")
    assert len(list(folder.iterdir())) == cache.MOST_FILES


def test_the_probe_goes_in_compiled_from_a_cold_a_warm_and_a_damaged_cache(folder, start_job):
    for is_damaged in (False, False, True):
        for file in folder.iterdir() if is_damaged else ():
            file.write_bytes(file.read_bytes()[:-20])
        job = start_job("plain_python", python=sys.executable)
        job.ask("__import__('zlib').__name__")
        connect(find_process(job.pid)).close()
        is_compiled = job.ask("sys.modules['_mlwatch_probe.probe']._loader._is_compiled")
        assert is_compiled == (sys.version_info.releaselevel == "final")
        assert (job.finish(), job.errors) == (0, "")
