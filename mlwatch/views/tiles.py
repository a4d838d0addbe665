"""Buckets on a fixed grid, remembered in tiles: a view that moves reads only what it uncovers."""

from __future__ import annotations

import math
import threading
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import LRUCache

from mlwatch.recording import Buckets, Series
from mlwatch.recording.series import Floats

TILE_BUCKETS = 512
TILES_PER_SERIES = 24
FINAL = -1

# By a tile's length and number: the series' size when it was read, and its buckets.
Tiles = LRUCache[tuple[float, int], tuple[int, Floats]]
_tiles: WeakKeyDictionary[Series, Tiles] = WeakKeyDictionary()
_lock = threading.Lock()


def tiled_buckets(series: Series, start: float, end: float, widest: float) -> Buckets:
    """Return buckets no wider than `widest`, and one past each edge so lines run out of view."""
    length = TILE_BUCKETS * 2.0 ** math.floor(math.log2(widest))
    first, last = math.floor(start / length), math.floor(end / length)
    table = np.concatenate([_tile(series, length, n) for n in range(first, last + 1)], axis=1)
    left, right = table[0].searchsorted(start), table[0].searchsorted(end, "right")
    parts = [table[:, max(left - 1, 0) : right + 1]]
    if left == 0:
        parts.insert(0, _point(series, series.count(end=_just_before(first * length)) - 1))
    if right == table.shape[1]:
        parts.append(_point(series, series.count(end=_just_before((last + 1) * length))))
    return Buckets(*np.concatenate(parts, axis=1))


def _just_before(t: float) -> float:
    return math.nextafter(t, -math.inf)


def _tile(series: Series, length: float, number: int) -> Floats:
    key = length, number
    start, end = number * length, (number + 1) * length
    # Before the read. A series only grows at its end, so a tile that it has passed is final.
    newest = series.last
    version = FINAL if newest and newest[0] >= end else len(series)
    with _lock:
        kept = _tiles.setdefault(series, LRUCache(TILES_PER_SERIES))
        if key in kept and kept[key][0] == version:
            return kept[key][1]
    found = series.buckets(start, _just_before(end), TILE_BUCKETS)
    table = np.array([found.t, found.low, found.high, found.mean, found.count])
    with _lock:
        kept[key] = version, table
    return table


def _point(series: Series, index: int) -> Floats:
    if not 0 <= index < len(series):
        return np.empty((5, 0))
    t = series.time_of(index)
    value = series.at(t)
    return np.array([[t, value, value, value, 1.0]], float).T
