"""The container: a preamble, then checksummed blocks that can be found again after damage."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple, Protocol

VERSION = 2
MAGIC = b"\x89MLWATCH\r\n\x1a\n"
SYNC = b"\xf7mW"
AUTOMATIC = 1  # a flag of the preamble: nobody asked for this file, so it may be pruned
MAX_PAYLOAD = 64 * 2**20
RAW_DEFLATE = -15

_PREAMBLE = struct.Struct("<12sHH")  # magic, version, flags
_CHECKSUM = struct.Struct("<I")
_HEAD = struct.Struct("<3sBII")  # sync, kind, length, checksum
_SHORT_HEAD = struct.Struct("<3sBBI")  # that of DELTAS, which are most blocks, and tiny
_SHORT_LENGTHS = range(_HEAD.size - _SHORT_HEAD.size + 1, 256)
_WINDOW = 2**18

FIRST_BLOCK = _PREAMBLE.size + _CHECKSUM.size


class Kind(IntEnum):
    CHECKPOINT = 1
    POINTS = 2  # format 1 only
    RECORDS = 3
    SNAPSHOT = 4
    NODE = 5
    DELTAS = 6
    DEFLATED_DELTAS = 7
    SIMILAR_RECORDS = 8


class CorruptError(ValueError):
    """The file holds bytes that no mlwatch would have written."""


class Readable(Protocol):
    def read(self, offset: int, size: int) -> bytes: ...


class Preamble(NamedTuple):
    version: int
    flags: int


class Block(NamedTuple):
    offset: int
    end: int
    kind: int
    packed: bytes

    def payload(self) -> bytes:
        is_plain = self.kind in (Kind.DELTAS, Kind.SIMILAR_RECORDS)
        return self.packed if is_plain else inflate(self.packed)


class Gap(NamedTuple):
    """Bytes that belong to no whole block."""

    offset: int
    end: int


def pack_preamble(flags: int = 0, version: int = VERSION) -> bytes:
    fields = _PREAMBLE.pack(MAGIC, version, flags)
    return fields + _CHECKSUM.pack(zlib.crc32(fields))


def read_preamble(start: bytes) -> Preamble | None:
    if len(start) < FIRST_BLOCK:
        return None
    _, version, flags = _PREAMBLE.unpack_from(start)
    return Preamble(version, flags) if start.startswith(pack_preamble(flags, version)) else None


def deflate(payload: bytes, dictionary: bytes = b"") -> bytes:
    deflater = zlib.compressobj(wbits=RAW_DEFLATE, zdict=dictionary)
    return deflater.compress(payload) + deflater.flush()


def inflate(packed: bytes, dictionary: bytes = b"") -> bytes:
    inflater = zlib.decompressobj(RAW_DEFLATE, dictionary)
    try:
        payload = inflater.decompress(packed, MAX_PAYLOAD)
    except zlib.error as error:
        raise CorruptError(str(error)) from error
    if not inflater.eof:
        raise CorruptError("a block is cut short or too large")
    return payload


def frame(kind: int, body: bytes) -> bytes:
    head = _SHORT_HEAD if kind == Kind.DELTAS else _HEAD
    return head.pack(SYNC, kind, len(body), zlib.crc32(body, kind)) + body


def pack_block(kind: int, payload: bytes) -> bytes:
    packed = deflate(payload)
    if kind != Kind.DELTAS:
        return frame(kind, packed)
    deflated = frame(Kind.DEFLATED_DELTAS, packed)
    if len(payload) not in _SHORT_LENGTHS:
        return deflated
    return min(frame(kind, payload), deflated, key=len)


def _parse(window: bytes, base: int, offset: int, end: int, file: Readable) -> Block | None:
    """Parse the block at `offset`, or return None if it is not whole.

    `window` holds the file's bytes from `base` on.
    """
    if len(window) < offset - base + _HEAD.size:
        return None
    head = _SHORT_HEAD if window[offset - base + len(SYNC)] == Kind.DELTAS else _HEAD
    sync, kind, length, checksum = head.unpack_from(window, offset - base)
    body = offset + head.size
    if sync != SYNC or not 0 < length <= min(MAX_PAYLOAD, end - body):
        return None
    packed = window[body - base : body - base + length]
    if len(packed) < length:
        packed = file.read(body, length)
    if zlib.crc32(packed, kind) != checksum:
        return None
    return Block(offset, body + length, kind, packed)


def read_block(file: Readable, offset: int, end: int) -> Block:
    if FIRST_BLOCK <= offset < end:
        block = _parse(file.read(offset, 4096), offset, offset, end, file)
        if block:
            return block
    raise CorruptError(f"no whole block at byte {offset}")


def scan(file: Readable, offset: int, end: int) -> Iterator[Block | Gap]:
    """Yield each block between two offsets, in order, and a `Gap` for any damaged bytes."""
    window, base, whole_until = b"", offset, offset
    while offset + _HEAD.size < end:
        if offset + _HEAD.size > base + len(window):
            window, base = file.read(offset, min(_WINDOW, end - offset)), offset
            if len(window) < _HEAD.size:
                break
        if block := _parse(window, base, offset, end, file):
            if whole_until < offset:
                yield Gap(whole_until, offset)
            yield block
            offset = whole_until = block.end
        elif (found := window.find(SYNC, offset - base + 1)) >= 0:
            offset = base + found
        else:
            offset = base + len(window) - len(SYNC) + 1
    if whole_until < end:
        yield Gap(whole_until, end)


def find_last(file: Readable, kind: Kind, end: int) -> Block | None:
    marker = SYNC + bytes([kind])
    for base in range(end - end % _WINDOW, -1, -_WINDOW):
        window = file.read(base, _WINDOW + _HEAD.size)
        found = _WINDOW
        while (found := window.rfind(marker, 0, found + len(marker) - 1)) >= 0:
            if block := _parse(window, base, base + found, end, file):
                return block
    return None
