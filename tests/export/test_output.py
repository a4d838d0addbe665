"""What holds for every format."""

import threading

import pytest

from mlwatch.errors import InputError
from mlwatch.export import FORMATS, ExportCancelledError, export
from mlwatch.recording import Recording, RecordingWriter
from tests.recording.disks import fill
from tests.recording.samples import HEADER, profile

every_format = pytest.mark.parametrize("format", FORMATS)


@every_format
def test_progress_rises_to_one_and_the_file_appears_only_then(recording, tmp_path, format):
    path, seen = tmp_path / "out", []
    export(recording, path, format, progress=lambda done: seen.append((done, path.exists())))
    assert seen == sorted(seen)
    assert (seen[0], seen[-1]) == ((0, False), (1, False))
    assert any(0 < done < 1 for done, _ in seen)
    assert set(tmp_path.iterdir()) == {recording.path, path}


@every_format
def test_cancelling_keeps_the_old_file(recording, tmp_path, format):
    path, cancel = tmp_path / "out", threading.Event()
    path.write_text("old")
    with pytest.raises(ExportCancelledError):
        export(
            recording,
            path,
            format,
            overwrite=True,
            progress=lambda done: done > 0 and cancel.set(),
            cancel=cancel,
        )
    assert path.read_text() == "old"
    assert set(tmp_path.iterdir()) == {recording.path, path}


@every_format
def test_a_full_disk_leaves_no_half_file(recording, small_disk, format):
    ballast = fill(small_disk)
    with ballast.open("r+b") as file:
        file.truncate(ballast.stat().st_size - 8192)
    with pytest.raises(InputError, match="No space left"):
        export(recording, small_disk / "out", format)
    assert list(small_disk.iterdir()) == [ballast]


@every_format
def test_empty_and_live_recordings_are_exported(tmp_path, format):
    export(Recording(HEADER), tmp_path / "empty", format)
    with RecordingWriter(tmp_path / "live.mlwatch", HEADER) as writer:
        writer.add_points("rss", [1, 2], [3, 4])
        writer.add(profile())
        export(writer.recording, tmp_path / "live", format)
    assert 0 < (tmp_path / "empty").stat().st_size < (tmp_path / "live").stat().st_size


def test_a_file_that_appears_meanwhile_is_not_replaced(recording, tmp_path):
    path = tmp_path / "out.csv"
    with pytest.raises(InputError, match="already exists"):
        export(recording, path, progress=lambda done: path.write_text("theirs"))
    assert path.read_text() == "theirs"


def test_the_recording_itself_is_never_the_output(recording, tmp_path):
    (tmp_path / "link.csv").symlink_to(recording.path)
    with pytest.raises(InputError, match="the recording itself"):
        export(recording, tmp_path / "link.csv", overwrite=True)
