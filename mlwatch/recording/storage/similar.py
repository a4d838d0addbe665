"""Compress records against earlier ones that they resemble, as profiles and censuses do."""

from __future__ import annotations

import struct
import zlib
from dataclasses import dataclass

from mlwatch.recording.storage.blocks import (
    RAW_DEFLATE,
    Block,
    CorruptError,
    Kind,
    Readable,
    deflate,
    frame,
    inflate,
    read_block,
)
from mlwatch.recording.storage.codec import Batch, decode_batch
from mlwatch.recording.storage.log import Log

RECORD_KINDS = (Kind.RECORDS, Kind.SIMILAR_RECORDS)
MOST_MODELS = 8
MOST_TRIED = 3
# Damage to a model costs the blocks that lean on it, so they are few, and must gain much by it.
MOST_USES = 16
WORTHWHILE_SHARE = 0.6

_MODEL = struct.Struct("<IH")  # how far back it begins, and the low half of its payload's CRC-32


@dataclass
class _Model:
    offset: int
    payload: bytes
    uses: int = 0


def read_batch(file: Readable, block: Block) -> Batch:
    if block.kind != Kind.SIMILAR_RECORDS:
        return decode_batch(block.payload())
    if len(block.packed) <= _MODEL.size:
        raise CorruptError("a block is cut short")
    distance, checksum = _MODEL.unpack_from(block.packed)
    model = read_block(file, block.offset - distance, block.offset).payload()
    if zlib.crc32(model) & 0xFFFF != checksum:
        raise CorruptError("the block that these records lean on is lost")
    return decode_batch(inflate(block.packed[_MODEL.size :], model))


class BatchWriter:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._models: list[_Model] = []  # the last used comes last

    def append(self, payload: bytes) -> int:
        alone, at = deflate(payload), self._log.size
        near = [model for model in self._models if at - model.offset < 2**32]
        near.sort(key=lambda model: abs(len(model.payload) - len(payload)))
        trials = [(_against(model, payload, at), model) for model in near[:MOST_TRIED]]
        if trials:
            body, model = min(trials, key=lambda trial: len(trial[0]))
            if len(body) <= WORTHWHILE_SHARE * len(alone):
                model.uses += 1
                self._models.remove(model)
                self._models += [model] if model.uses < MOST_USES else []
                return self._log.append(frame(Kind.SIMILAR_RECORDS, body))
        if len(payload) < 2**-RAW_DEFLATE:  # deflate looks no further back
            self._models = [*self._models, _Model(at, payload)][-MOST_MODELS:]
        return self._log.append(frame(Kind.RECORDS, alone))


def _against(model: _Model, payload: bytes, at: int) -> bytes:
    reference = _MODEL.pack(at - model.offset, zlib.crc32(model.payload) & 0xFFFF)
    return reference + deflate(payload, model.payload)
