"""On the server, read and queue the data that the client has yet to receive."""

from __future__ import annotations

import threading
from collections import deque
from itertools import islice

import msgspec

from mlwatch.recording import Recording
from mlwatch.recording.storage import blocks
from mlwatch.recording.storage.codec import decode_checkpoint
from mlwatch.recording.storage.deltas import POINT_KINDS, Unpacker
from mlwatch.recording.storage.similar import RECORD_KINDS, read_batch
from mlwatch.session.remote.messages import Counted, Data, pack

PIECE_BYTES = 2**18


class Feed:
    """Reads a live recording's file, which holds every point and record once, and in order."""

    def __init__(self, recording: Recording) -> None:
        assert recording.contents
        self._log = recording.contents()
        self._offset = blocks.FIRST_BLOCK
        self._names: list[str] = []
        self._unpacker = Unpacker()

    def read(self, in_force: dict[str, str]) -> Data | None:
        """Return the next piece of the recording, or None if it has not grown."""
        records: list[msgspec.Raw] = []
        start = self._offset
        for block in blocks.scan(self._log, start, self._log.size):
            self._offset = block.end
            if isinstance(block, blocks.Gap):
                self._unpacker.break_chain()
            elif block.kind == blocks.Kind.CHECKPOINT:
                self._names = decode_checkpoint(block.payload()).names
            elif block.kind in RECORD_KINDS:
                records += read_batch(self._log, block).records
            elif block.kind in POINT_KINDS:
                self._unpacker.add(block)
            if self._offset - start > PIECE_BYTES:
                break
        if self._offset == start:
            return None
        points = {
            self._names[number]: (times.astype("<f8").tobytes(), values.astype("<f8").tobytes())
            for number, (times, values) in self._unpacker.take().items()
        }
        return Data(records=records, points=points, in_force=in_force)


class Outbox:
    """A queue of numbered messages, each kept until the client confirms that it has arrived."""

    def __init__(self) -> None:
        self._waiting: deque[bytes] = deque()
        self._first = 0
        self._changed = threading.Condition()

    def __len__(self) -> int:
        return len(self._waiting)

    def put(self, message: Counted) -> None:
        with self._changed:
            self._waiting.append(pack(message))
            self._changed.notify_all()

    def confirm(self, received: int) -> None:
        with self._changed:
            while self._waiting and self._first < received:
                self._waiting.popleft()
                self._first += 1

    def after(self, sent: int, timeout_s: float) -> list[bytes]:
        with self._changed:
            self._changed.wait_for(lambda: self._first + len(self._waiting) > sent, timeout_s)
            return list(islice(self._waiting, max(sent - self._first, 0), None))
