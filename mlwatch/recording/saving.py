"""Saves a copy of a recording, which may still be growing."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from pathlib import Path

from mlwatch.errors import InputError
from mlwatch.recording import files
from mlwatch.recording.reader import every_record, has_secrets_on_disk
from mlwatch.recording.recording import Recording
from mlwatch.recording.records import Notice
from mlwatch.recording.storage import blocks
from mlwatch.recording.writer import RecordingWriter

_PIECE = 2**20
_PIECES_A_SYNC = 16
_RECORDS_A_FLUSH = 256


class SaveCancelledError(InputError):
    def __init__(self, path: Path | str) -> None:
        super().__init__(f"Saving {path} was cancelled.", hint="No file was written or changed.")


def save_copy(
    recording: Recording,
    path: Path | str,
    overwrite: bool = False,
    progress: Callable[[float], None] | None = None,
    cancel: threading.Event | None = None,
) -> None:
    """Save a copy of the recording, whole or not at all. The copy is never pruned."""

    def check_cancel() -> None:
        if cancel and cancel.is_set():
            raise SaveCancelledError(path)

    contents = recording.contents
    if contents is None or has_secrets_on_disk(recording):
        contents = _written_anew(recording, check_cancel).contents
    assert contents
    log = contents()
    size = log.size
    found = blocks.read_preamble(log.read(0, blocks.FIRST_BLOCK))
    with files.new_file(Path(path), overwrite=overwrite) as file:
        file.write(blocks.pack_preamble(version=found.version if found else blocks.VERSION))
        for offset in range(blocks.FIRST_BLOCK, size, _PIECE):
            wanted = min(_PIECE, size - offset)
            if file.write(log.read(offset, wanted)) < wanted:
                raise InputError(
                    f"Cannot save a copy: {recording.path} can no longer be read to its end.",
                    hint="Check the disk that holds it, and open it again.",
                )
            if offset // _PIECE % _PIECES_A_SYNC == _PIECES_A_SYNC - 1:
                # Or a slow disk would do all its work at 100%, where nothing can cancel it.
                file.flush()
                os.fsync(file.fileno())
            if progress:
                progress((offset + wanted) / size)
            check_cancel()


def _written_anew(recording: Recording, check_cancel: Callable[[], None]) -> Recording:
    with RecordingWriter(None, recording.header) as writer:
        for number, record in enumerate(every_record(recording), 1):
            writer.add(record)
            if number % _RECORDS_A_FLUSH == 0:
                writer.flush()
                check_cancel()
        for name in recording.names():
            for times, values in recording.series(name).chunks():
                writer.add_points(name, times, values)
                writer.flush()
                check_cancel()
        for text in recording.damage:  # the new file is whole, but must still tell of the loss
            writer.add(Notice(t=recording.duration_s, text=text))
    return writer.recording
