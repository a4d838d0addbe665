"""The container: a preamble, then checksummed blocks that can be found again after damage."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple, Protocol

VERSION = 1
MAGIC = b"\x89MLWATCH\r\n\x1a\n"
SYNC = b"\xf7mW"
AUTOMATIC = 1  # a flag of the preamble: nobody asked for this file, so it may be pruned
MAX_PAYLOAD = 64 * 2**20

_PREAMBLE = struct.Struct("<12sHH")  # magic, version, flags
_CHECKSUM = struct.Struct("<I")
_HEAD = struct.Struct("<3sBII")  # sync, kind, length, checksum
_WINDOW = 2**18
_RAW_DEFLATE = -15

FIRST_BLOCK = _PREAMBLE.size + _CHECKSUM.size


class Kind(IntEnum):
    CHECKPOINT = 1
    POINTS = 2
    RECORDS = 3
    SNAPSHOT = 4
    NODE = 5


class CorruptError(ValueError):
    """Bytes that no writer would have left."""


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
        inflater = zlib.decompressobj(_RAW_DEFLATE)
        try:
            payload = inflater.decompress(self.packed, MAX_PAYLOAD)
        except zlib.error as error:
            raise CorruptError(str(error)) from error
        if not inflater.eof:
            raise CorruptError("a block is cut short or too large")
        return payload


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


def pack_block(kind: int, payload: bytes) -> bytes:
    packed = zlib.compress(payload, wbits=_RAW_DEFLATE)
    return _HEAD.pack(SYNC, kind, len(packed), zlib.crc32(packed, kind)) + packed


def _parse(window: bytes, base: int, offset: int, end: int, file: Readable) -> Block | None:
    """The block at `offset`. `window` holds the file's bytes from `base` on."""
    if len(window) < offset - base + _HEAD.size:
        return None
    sync, kind, length, checksum = _HEAD.unpack_from(window, offset - base)
    body = offset + _HEAD.size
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
    """Everything between two offsets, in order."""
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
