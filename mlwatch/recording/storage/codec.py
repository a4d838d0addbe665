"""Records and checkpoints as bytes. Decoding builds plain data, and never runs code."""

from __future__ import annotations

import math
from typing import Any, get_args

import msgspec
import numpy as np

from mlwatch.recording.records import AnyRecord, Header, Record
from mlwatch.recording.storage.sharing import Sharer


class Checkpoint(msgspec.Struct, frozen=True):
    """An index of the file, with which it opens without reading what lies before `tail`."""

    at: int
    header: Header
    names: list[str]  # a series' number is its place here
    roots: list[int]
    tail: int  # where the points that no node covers begin
    records: int  # the latest records or snapshot block, or 0


class Batch(msgspec.Struct, frozen=True, array_like=True):
    """The payload of a records block. A snapshot has no `previous`: it replaces all before it."""

    previous: int
    records: list[msgspec.Raw]


class _Tagged(msgspec.Struct):
    type: str


decode_checkpoint = msgspec.msgpack.Decoder(Checkpoint).decode
decode_batch = msgspec.msgpack.Decoder(Batch).decode
_encode = msgspec.msgpack.encode
_decode_record = msgspec.msgpack.Decoder(AnyRecord, strict=False).decode
_decode_tag = msgspec.msgpack.Decoder(_Tagged).decode
_KNOWN = {kind.__name__ for kind in get_args(AnyRecord)}


def storable(value: Any) -> Any:
    """Return `value` with NumPy scalars and text that is not UTF-8 made fit to encode."""
    if isinstance(value, np.generic):
        return storable(value.item())
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, dict):
        return {storable(key): storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [storable(item) for item in value]
    if isinstance(value, msgspec.Struct):
        return type(value)(**storable(msgspec.structs.asdict(value)))
    return value


def encode_record(record: Record) -> tuple[Any, msgspec.Raw]:
    """Encode a record, and return it as it will be read back, with its bytes."""
    try:
        return record, msgspec.Raw(_encode(record))
    except (UnicodeEncodeError, TypeError):
        record = storable(record)
        return record, msgspec.Raw(_encode(record))


def encode_batch(previous: int, records: list[msgspec.Raw] | list[Record]) -> bytes:
    return _encode((previous, records))


def decode_records(batch: Batch, sharer: Sharer | None = None) -> tuple[list[Record], int]:
    """Decode a batch, and return its records and how many of a known type were invalid.

    Records of unknown types are skipped.
    """
    records: list[Record] = []
    invalid = 0
    for raw in batch.records:
        try:
            record = _decode_record(raw)
        except msgspec.ValidationError:
            invalid += _decode_tag(raw).type in _KNOWN
            continue
        if math.isfinite(record.t) and abs(record.t) < 2**61:
            records.append(sharer.share(record) if sharer else record)
        else:
            invalid += 1
    return records, invalid
