"""Saves a copy of a recording, which may still be growing."""

from __future__ import annotations

import tempfile
from pathlib import Path

from mlwatch.errors import InputError
from mlwatch.recording import blocks, files
from mlwatch.recording.recording import Recording
from mlwatch.recording.writer import RecordingWriter

_PIECE = 2**20


def save_copy(recording: Recording, path: Path | str, overwrite: bool = False) -> None:
    """The copy is the user's own: it is never pruned, wherever it lies."""
    if recording.contents is None:
        with tempfile.TemporaryDirectory() as folder:
            save_copy(_written(recording, Path(folder) / "draft"), path, overwrite)
        return
    log = recording.contents()
    size = log.size
    with files.new_file(Path(path), overwrite=overwrite) as file:
        file.write(blocks.pack_preamble())
        for offset in range(blocks.FIRST_BLOCK, size, _PIECE):
            wanted = min(_PIECE, size - offset)
            if file.write(log.read(offset, wanted)) < wanted:
                raise InputError(
                    f"Cannot save a copy: {recording.path} can no longer be read to its end.",
                    hint="Check the disk that holds it, and open it again.",
                )


def _written(recording: Recording, path: Path) -> Recording:
    with RecordingWriter(path, recording.header) as writer:
        for record in recording.all_records():
            writer.add(record)
        for name in recording.names():
            for times, values in recording.series(name).chunks():
                writer.add_points(name, times, values)
    return writer.recording
