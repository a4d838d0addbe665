"""Rebuilds a damaged recording from the blocks that are still whole."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from mlwatch.errors import InputError
from mlwatch.recording.appender import LEAF_POINTS, Appender
from mlwatch.recording.recording import Recording
from mlwatch.recording.storage import blocks
from mlwatch.recording.storage.archive import UNREADABLE
from mlwatch.recording.storage.blocks import FIRST_BLOCK, Block, Gap, Kind
from mlwatch.recording.storage.codec import Checkpoint, decode_checkpoint, decode_records
from mlwatch.recording.storage.columns import as_stored
from mlwatch.recording.storage.deltas import POINT_KINDS, Unpacker
from mlwatch.recording.storage.log import Log
from mlwatch.recording.storage.similar import RECORD_KINDS, read_batch
from mlwatch.units import format_bytes

MOST_GAPS_LISTED = 20


def describe_cut(gap: Gap, t: float) -> str:
    return (
        f"The file is cut short or damaged at its end: the last {_size(gap)} cannot be read, "
        f"and anything after {t:.1f} s is lost."
    )


def describe_invalid(count: int) -> str:
    return f"Records that this version of mlwatch cannot understand were left out: {count}."


def _size(gap: Gap) -> str:
    return format_bytes(gap.end - gap.offset)


def salvage(log: Log, path: Path) -> Recording:
    state = last_checkpoint(log)
    if state is None:
        raise InputError(
            f"{path} is a recording, but so damaged or cut so short that nothing can be read.",
            hint="If it is a copy, copy it again from the original.",
        )
    return _Salvage(log, state).run()


def last_checkpoint(log: Log) -> Checkpoint | None:
    end = log.size
    while block := blocks.find_last(log, Kind.CHECKPOINT, end):
        with suppress(*UNREADABLE):
            return decode_checkpoint(block.payload())
        end = block.offset
    return None


class _Salvage:
    """Reads the whole blocks of a damaged file into a new recording.

    The points go to a nameless scratch file with new summaries, so memory use stays flat.
    """

    def __init__(self, log: Log, state: Checkpoint) -> None:
        self._log = log
        self._recording = Recording(state.header)
        self._names = self._recording.masker.value(state.names)
        self._scratch = Log.nameless()
        self._scratch.append(blocks.pack_preamble())
        self._appender = Appender(self._scratch, self._recording)
        self._unpacker = Unpacker()
        self._invalid = self._gaps = 0
        self._open_gap: tuple[Gap, float] | None = None

    def run(self) -> Recording:
        damage = self._recording.damage
        for found in blocks.scan(self._log, FIRST_BLOCK, self._log.size):
            try:
                if isinstance(found, Gap):
                    self._unpacker.break_chain()
                elif self._take(found):
                    continue
            except UNREADABLE:
                pass
            self._store_points()
            earlier, t = self._open_gap or (found, self._recording.duration_s)
            self._open_gap = Gap(earlier.offset, found.end), t
        self._store_points()
        if self._open_gap and self._open_gap[0].end == self._log.size:
            damage.append(describe_cut(self._open_gap[0], self._recording.duration_s))
        else:
            self._close_gap()
        if self._gaps > MOST_GAPS_LISTED:
            damage.append(f"{self._gaps - MOST_GAPS_LISTED} more places are damaged.")
        if self._invalid:
            damage.append(describe_invalid(self._invalid))
        if not damage:
            damage.append("The file's start or index is damaged. Every whole block was read.")
        return self._recording

    def _take(self, block: Block) -> bool:
        """Add a block's contents to the recording. Return False if it builds on a lost block."""
        if block.kind in RECORD_KINDS:
            records, invalid = decode_records(read_batch(self._log, block))
            self._invalid += invalid
            for record in self._recording.masker.records(records):
                self._recording.add(record)
        elif block.kind in POINT_KINDS:
            if not self._unpacker.add(block):
                return False
            if self._open_gap or self._unpacker.waiting_bytes > 4 * LEAF_POINTS:
                self._store_points()
                self._close_gap()
        return True

    def _store_points(self) -> None:
        try:
            found = self._unpacker.take()
        except UNREADABLE:
            found = {}
            self._invalid += 1
        for number, points in found.items():
            name = self._names[number] if 0 <= number < len(self._names) else f"unnamed/{number}"
            self._recording.add_points(name, *map(as_stored, points))
        self._appender.write_points()
        with suppress(OSError):  # with no room for the scratch file, it stays in memory
            self._scratch.drain()

    def _close_gap(self) -> None:
        if self._open_gap is None:
            return
        (gap, since), self._open_gap = self._open_gap, None
        self._gaps += 1
        if self._gaps <= MOST_GAPS_LISTED:
            self._recording.damage.append(
                f"The file is damaged at byte {gap.offset:,}: {_size(gap)} of data from between "
                f"{since:.1f} s and {self._recording.duration_s:.1f} s is lost."
            )
