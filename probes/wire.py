"""The wire protocol: JSON objects, each behind a 4-byte length. Bytes in, messages out."""

from __future__ import annotations

import json
import struct
from typing import Any

VERSION = 1
MAX_COMMAND = 64 * 2**10
MAX_REPORT = 4 * 2**20

Message = dict[str, Any]
_LENGTH = struct.Struct(">I")


class ProtocolError(Exception):
    """The peer sent something that no mlwatch would."""


def encode(message: Message) -> bytes:
    # A path that is not UTF-8 holds lone surrogates, which no reader could store.
    text = json.dumps(message, separators=(",", ":"), allow_nan=False, ensure_ascii=False)
    body = text.encode("utf-8", "replace")
    return _LENGTH.pack(len(body)) + body


class Decoder:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Message]:
        self._buffer += data
        messages = []
        while len(self._buffer) >= _LENGTH.size:
            (length,) = _LENGTH.unpack_from(self._buffer)
            if length > self._limit:
                raise ProtocolError(f"a frame of {length} bytes is over the limit")
            end = _LENGTH.size + length
            if len(self._buffer) < end:
                break
            messages.append(_parse(bytes(self._buffer[_LENGTH.size : end])))
            del self._buffer[:end]
        return messages


def _parse(body: bytes) -> Message:
    try:
        message = json.loads(body.decode())
    except (ValueError, RecursionError) as error:
        raise ProtocolError("a frame is not JSON") from error
    if not isinstance(message, dict) or not isinstance(message.get("type"), str):
        raise ProtocolError("a frame has no type")
    return message
