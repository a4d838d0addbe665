"""Turns what has been added to a recording into blocks, and grows the tree of summaries."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

import msgspec
import numpy as np

from mlwatch.recording.metric_series import name_in_file
from mlwatch.recording.recording import Recording
from mlwatch.recording.records import Header, Record
from mlwatch.recording.storage import summary
from mlwatch.recording.storage.archive import FAN_OUT, Archive, Node
from mlwatch.recording.storage.blocks import FIRST_BLOCK, Kind, pack_block
from mlwatch.recording.storage.branch import Branch
from mlwatch.recording.storage.codec import Checkpoint, encode_batch
from mlwatch.recording.storage.columns import Points, join_points
from mlwatch.recording.storage.deltas import Packer
from mlwatch.recording.storage.log import Log
from mlwatch.recording.storage.similar import BatchWriter
from mlwatch.recording.storage.summary import Summary

# A leaf is the unit of reading, so it is bounded both for fast jobs and for slow ones.
# Its summary costs some 4 KiB whatever it covers, which a slow job cannot afford often.
LEAF_POINTS = 8192  # of one series
LEAF_TOTAL_POINTS = 28672
# A summary covers every series, so with many ranks the leaves must not also come more often.
LEAF_POINTS_PER_SERIES = 256
LEAF_BLOCKS = 1280
# Opening replays the records since the last snapshot.
SNAPSHOT_BYTES = 2**20
SNAPSHOT_BLOCKS = 4096
BATCH_RECORDS = 256


def first_checkpoint(header: Header) -> bytes:
    state = Checkpoint(FIRST_BLOCK, header, names=[], roots=[], tail=FIRST_BLOCK, records=0)
    return pack_block(Kind.CHECKPOINT, msgspec.msgpack.encode(state))


class Appender:
    """Appends a recording's new points and records to the log, as blocks.

    Only one thread may use it at a time. Draining the log to disk is left to its owner.
    """

    def __init__(self, log: Log, recording: Recording) -> None:
        self._log = log
        self._recording = recording
        self._archive = Archive(log, recording.damage)
        self._packer, self._batches = Packer(), BatchWriter(log)
        self._numbers: dict[str, int] = {}
        self._roots: list[Node] = []
        self._tail = log.size
        self._leaf: dict[int, list[Points]] = defaultdict(list)
        self._leaf_points: Counter[int] = Counter()
        self._leaf_blocks = 0
        self._last_batch = 0
        self._snapshot_bytes = self._bytes_to_replay = self._blocks_to_replay = 0

    def checkpoint(self) -> None:
        state = Checkpoint(
            at=self._log.size,
            header=self._recording.header,
            names=list(map(name_in_file, self._numbers)),
            roots=[node.at for node in self._roots],
            tail=self._tail,
            records=self._last_batch,
        )
        self._log.append_block(Kind.CHECKPOINT, msgspec.msgpack.encode(state))

    @property
    def wants_snapshot(self) -> bool:
        too_many_bytes = self._bytes_to_replay > max(SNAPSHOT_BYTES, 2 * self._snapshot_bytes)
        return too_many_bytes or self._blocks_to_replay > SNAPSHOT_BLOCKS

    def write_records(self, records: list[msgspec.Raw]) -> None:
        for first in range(0, len(records), BATCH_RECORDS):
            payload = encode_batch(self._last_batch, records[first : first + BATCH_RECORDS])
            self._last_batch = self._batches.append(payload)
            self._bytes_to_replay += len(payload)
            self._blocks_to_replay += 1
            self._count_block()

    def write_snapshot(self, records: list[Record]) -> None:
        payload = encode_batch(0, records)
        self._last_batch = self._log.append_block(Kind.SNAPSHOT, payload)
        self._snapshot_bytes = len(payload)
        self._bytes_to_replay = self._blocks_to_replay = 0

    def write_points(self) -> None:
        known, fresh = len(self._numbers), {}
        for name in self._recording.names():
            points = self._recording.series(name).take_unwritten()
            if len(points[0]):
                fresh[self._numbers.setdefault(name, len(self._numbers))] = points
        if len(self._numbers) > known:
            self.checkpoint()
        for part in _slices(fresh):
            self._log.append_block(Kind.DELTAS, self._packer.pack(part))
            for number, (times, values) in part.items():
                self._leaf[number].append((times, values))
                self._leaf_points[number] += len(times)
            self._count_block()

    def _count_block(self) -> None:
        self._leaf_blocks += 1
        most = max(LEAF_TOTAL_POINTS, LEAF_POINTS_PER_SERIES * len(self._leaf))
        if (
            max(self._leaf_points.values(), default=0) >= LEAF_POINTS * 0.9
            or self._leaf_points.total() >= most * 0.9
            or self._leaf_blocks >= LEAF_BLOCKS
        ):
            self._seal_leaf()

    def _seal_leaf(self) -> None:
        series = {
            number: summary.summarise_points(join_points(parts))
            for number, parts in self._leaf.items()
        }
        self._add_node(self._tail, 0, [], series)
        while len(self._roots) >= FAN_OUT and self._roots[-FAN_OUT].level == self._roots[-1].level:
            children, self._roots = self._roots[-FAN_OUT:], self._roots[:-FAN_OUT]
            series = {
                number: summary.merge(parts)
                for number in self._numbers.values()
                if (parts := [node.series[number] for node in children if number in node.series])
            }
            self._add_node(children[0].begin, children[0].level + 1, children, series)
        self._tail = self._log.size
        self._leaf.clear()
        self._packer.restart()
        self._leaf_points.clear()
        self._leaf_blocks = 0
        self.checkpoint()
        roots = tuple(self._roots)
        for name, number in self._numbers.items():
            self._recording.series(name).archive(Branch(self._archive, number, roots))

    def _add_node(
        self, begin: int, level: int, children: list[Node], series: dict[int, Summary]
    ) -> None:
        node = Node(self._log.size, begin, level, [child.at for child in children], series)
        self._log.append_block(Kind.NODE, msgspec.msgpack.encode(node))
        self._roots.append(node)


def _slices(points: dict[int, Points]) -> Iterator[dict[int, Points]]:
    """Cuts a large batch, by time, into parts that each fill about one leaf."""
    if sum(len(times) for times, _ in points.values()) <= LEAF_POINTS:
        if points:
            yield points
        return
    merged = np.sort(np.concatenate([times for times, _ in points.values()]), kind="stable")
    cuts = np.concatenate([[-np.inf], merged[LEAF_POINTS::LEAF_POINTS], [np.inf]])
    edges = {number: times.searchsorted(cuts) for number, (times, _) in points.items()}
    for index in range(len(cuts) - 1):
        part = {}
        for number, (times, values) in points.items():
            begin, end = edges[number][index : index + 2]
            if begin < end:
                part[number] = times[begin:end], values[begin:end]
        if part:
            yield part
