"""Writes a recording as it grows. A disk that is slow or full never stops the watching."""

from __future__ import annotations

import os
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from mlwatch.recording import files, library, locks, names
from mlwatch.recording.appender import Appender, first_checkpoint
from mlwatch.recording.recording import Recording
from mlwatch.recording.records import Header, Notice, Record
from mlwatch.recording.storage.blocks import AUTOMATIC, pack_preamble
from mlwatch.recording.storage.codec import encode_record
from mlwatch.recording.storage.columns import as_stored, one_as_stored
from mlwatch.recording.storage.log import Log
from mlwatch.recording.storage.sharing import Sharer

# While the disk is full, this much waits for room: some hours of a usual job.
BACKLOG_BYTES = 32 * 2**20
# Beyond that, only the newest records, and the newest points of each series, are kept.
BACKLOG_RECORDS = 1024
BACKLOG_POINTS = 2**15


def _start_file(path: Path | None, header: Header, overwrite: bool) -> Log:
    if path is None:
        log = Log.nameless()
        log.append(pack_preamble() + first_checkpoint(header))
        return log
    with files.new_file(path, overwrite=overwrite) as file:
        file.write(pack_preamble(AUTOMATIC if library.is_own_name(path) else 0))
        file.write(first_checkpoint(header))
    try:
        # Opened anew, since Windows cannot rename a draft that is open.
        log = Log.open(path, os.O_RDWR)
    except OSError as error:
        raise files.cannot_write(path, error) from error
    locks.mark_in_use(log.descriptor)
    return log


class RecordingWriter:
    """Writes a recording to its file. Any thread may call any method.

    Only `flush` and `close` touch the disk. Every text is masked here, so no secret reaches the
    file or anything that reads it. With no path, the file has no name, so nothing is left however
    this process ends.
    """

    def __init__(self, path: Path | None, header: Header, overwrite: bool = False) -> None:
        self.path = path = None if path is None else Path(path)
        self.recording = Recording(encode_record(header)[0])
        self.recording.path = path
        self.problem: str | None = None  # why the disk takes no more, for as long as that lasts
        self._records: list[msgspec.Raw] = []
        self._sharer = Sharer()
        self._losing_since: float | None = None
        self._closed = False
        self._adding = threading.Lock()
        self._flushing = threading.RLock()
        self._log = log = _start_file(path, self.recording.header, overwrite)
        self._appender = Appender(log, self.recording)
        # Weak, so that dropping the last reference closes the file without the cycle collector.
        flush = weakref.WeakMethod(self.flush)

        def contents() -> Log:
            if live := flush():
                live()
            return log

        self.recording.contents = contents

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def add(self, record: Record) -> None:
        record, encoded = encode_record(self.recording.masker.record(record))
        with self._adding:
            self.recording.add(self._sharer.share(record))
            self._records.append(encoded)

    def add_point(self, name: str, t: float, value: float) -> None:
        """Add one point. This is faster than `add_points`, which would first make arrays."""
        name = self.recording.masker.text(name)
        value = value if names.is_metric(name) else one_as_stored(value)
        with self._adding:
            self.recording.add_point(name, one_as_stored(t), value)

    def add_points(self, name: str, times: ArrayLike, values: ArrayLike) -> None:
        name = self.recording.masker.text(name)
        moments, numbers = np.array(times, float, ndmin=1), np.array(values, float, ndmin=1)
        moments, numbers = (
            as_stored(moments),
            numbers if names.is_metric(name) else as_stored(numbers),
        )
        with self._adding:
            self.recording.add_points(name, moments, numbers)

    def flush(self) -> None:
        with self._flushing:
            if self._closed:
                return
            if self.problem:
                self._drain()
            if self.problem and self._log.backlog_bytes > BACKLOG_BYTES:
                self._shed()
            else:
                self._append()
                self._drain()

    def close(self) -> None:
        """Finish the file.

        The recording stays readable, and `problem` is set if the file lacks its end.
        """
        with self._flushing:
            if self._closed:
                return
            self.flush()
            self._append()
            self._appender.checkpoint()
            self._drain()
            self._closed = True
            with suppress(OSError):
                os.fsync(self._log.descriptor)
            locks.mark_finished(self._log.descriptor)

    def _append(self) -> None:
        lost_since, self._losing_since = self._losing_since, None
        if lost_since is not None:
            self._notice(f"The disk had no space, so samples were lost after {lost_since:.1f} s.")
        with self._adding:
            records, self._records = self._records, []
            wanted = lost_since is not None or self._appender.wants_snapshot
            snapshot = self.recording.all_records() if wanted else None
        self._appender.write_records(records)
        if snapshot is not None:
            self._appender.write_snapshot(snapshot)
        self._appender.write_points()

    def _drain(self) -> None:
        try:
            self._log.drain()
        except OSError as error:
            if self.problem is None:
                self.problem = error.strerror or str(error)
                self._notice(
                    f"Cannot write the recording: {self.problem}. Watching goes on, and writing "
                    "resumes when there is disk space. Free some space, or save a copy elsewhere."
                )
        else:
            if self.problem:
                self.problem = None
                self._notice("The recording is being written again.")

    def _shed(self) -> None:
        if self._losing_since is None:
            self._losing_since = self.recording.duration_s
            self._notice("The recording has waited too long for disk space, and is losing samples.")
        with self._adding:
            del self._records[:-BACKLOG_RECORDS]  # a snapshot will stand in for the others
        for name in self.recording.names():
            self.recording.series(name).drop_unwritten(BACKLOG_POINTS)

    def _notice(self, text: str) -> None:
        self.add(Notice(t=self.recording.duration_s, text=text))
