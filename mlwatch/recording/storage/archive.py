"""The points that have left memory: a tree of summaries in the file, read on demand.

A leaf covers a run of points blocks, and every other node covers FAN_OUT nodes of the level below.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from operator import itemgetter
from typing import Any, TypeVar

import cachetools
import msgspec
import numpy as np

from mlwatch.recording.storage import summary
from mlwatch.recording.storage.blocks import Block, CorruptError, read_block, scan
from mlwatch.recording.storage.columns import NO_POINTS, Floats, Points
from mlwatch.recording.storage.deltas import POINT_KINDS, Unpacker
from mlwatch.recording.storage.log import Log
from mlwatch.recording.storage.summary import Summary

T = TypeVar("T")

FAN_OUT = 8
MAX_LEVEL = 16
CACHE_BYTES = 8 * 2**20
UNREADABLE = (CorruptError, msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class Node(msgspec.Struct, frozen=True):
    """Summarises the points blocks from byte `begin` up to its own offset, `at`."""

    at: int
    begin: int
    level: int
    children: list[int]
    series: dict[int, Summary]


_node = msgspec.msgpack.Decoder(Node)


def read_node(log: Log, offset: int) -> Node:
    node = _node.decode(read_block(log, offset, log.size).payload())
    if node.at != offset or not 0 <= node.begin <= offset or not 0 <= node.level <= MAX_LEVEL:
        raise CorruptError("a node is out of place")
    return node


def read_siblings(log: Log, offsets: list[int], begin: int, end: int, level: int) -> list[Node]:
    """Read nodes, and check that they are below `level` and lie one after another.

    The check means that no file can make a walk of the tree endless.
    """
    nodes = [read_node(log, offset) for offset in offsets]
    for node in nodes:
        if node.level >= level or node.begin < begin or node.at >= end:
            raise CorruptError("nodes overlap")
        begin = node.at + 1
    return nodes


class Archive:
    """Reads old points and their summaries from the file, for any thread.

    What cannot be read counts as empty, and is described in `damage`.
    """

    def __init__(self, log: Log, damage: list[str]) -> None:
        self._log = log
        self._damage = damage
        # Each value is kept with its size in bytes.
        self._cache = cachetools.LRUCache[Hashable, tuple[Any, int]](CACHE_BYTES, itemgetter(1))
        self._lock = threading.Lock()

    def children(self, node: Node, *, keep: bool = True) -> list[Node]:
        def load() -> tuple[list[Node], int]:
            nodes = read_siblings(self._log, node.children, node.begin, node.at, node.level)
            parts = (part for child in nodes for part in child.series.values())
            return nodes, sum(len(part.body) + 500 for part in parts)

        return self._get(node, "children", load, [], keep)

    def cells(self, node: Node, number: int, *, keep: bool = True) -> tuple[Floats, Floats] | None:
        """Return one series' summary in a node: cells for zooming, and a sketch for quantiles."""

        def load() -> tuple[tuple[Floats, Floats] | None, int]:
            cells, sketch = summary.unpack(node.series[number])
            return (cells, sketch), cells.nbytes + sketch.nbytes

        return self._get(node, ("cells", number), load, None, keep)

    def points(self, node: Node, number: int, *, keep: bool = True) -> Points:
        """Return every point of one series, from a leaf or a node with a lossless summary."""
        if node.series[number].lossless:
            body = self.cells(node, number, keep=keep)
            return (body[0][summary.FIRST], body[0][summary.LOW]) if body else NO_POINTS
        leaf: dict[int, Points] = self._get(node, "points", lambda: self._read(node), {}, keep)
        return leaf.get(number, NO_POINTS)

    def _read(self, leaf: Node) -> tuple[dict[int, Points], int]:
        unpacker = Unpacker()
        for block in scan(self._log, leaf.begin, leaf.at):
            if not isinstance(block, Block):
                unpacker.break_chain()
                self._report(leaf)
            elif block.kind in POINT_KINDS and not unpacker.add(block):
                self._report(leaf)
        points = unpacker.take()
        for times, _ in points.values():
            np.maximum.accumulate(times, out=times)
        return points, sum(2 * times.nbytes + 300 for times, _ in points.values())

    def _get(
        self, node: Node, part: Hashable, load: Callable[[], tuple[T, int]], empty: T, keep: bool
    ) -> T:
        key = node.at, part
        with self._lock:
            if key in self._cache:
                found: T = self._cache[key][0]
                return found
        try:
            value, size = load()
        except UNREADABLE:
            self._report(node)
            value, size = empty, 0
        size += 500
        if keep and size <= CACHE_BYTES:
            with self._lock:
                self._cache[key] = value, size
        return value

    def _report(self, node: Node) -> None:
        start = min((part.first[0] for part in node.series.values()), default=0)
        end = max((part.last[0] for part in node.series.values()), default=0)
        text = f"The file is damaged: some points between {start:.1f} s and {end:.1f} s are lost."
        if text not in self._damage:
            self._damage.append(text)
