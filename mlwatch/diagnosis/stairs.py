"""Growth that comes in steps, such as once an epoch, or that lies under a sawtooth."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mlwatch.diagnosis.thresholds import LONGEST_PAUSE, STAIRS_LIKENESS, STAIRS_OVER_NOISE
from mlwatch.recording import Buckets
from mlwatch.recording.series import Floats

LEAST_BUCKETS = 12
SHORTER = 1.1  # each window that is tried, than the one before


class Stairs(NamedTuple):
    t: Floats
    floor: Floats


def find_stairs(buckets: Buckets, shortest_s: float, least_rise: float) -> Stairs | None:
    """Find stepwise growth: the longest window whose lasting low rises alike in each third."""
    t, low = buckets.t, buckets.low
    if len(t) < LEAST_BUCKETS:
        return None
    floor = np.minimum.accumulate(low[::-1])[::-1]  # what memory has not fallen below since
    length = t[-1] - t[0]
    while (
        length >= shortest_s
        and (first := int(t.searchsorted(t[-1] - length))) <= len(t) - LEAST_BUCKETS
    ):
        thirds = np.minimum(t.searchsorted(t[first] + length * np.arange(4) / 3), len(t) - 1)
        rises = np.diff(floor[thirds])
        kept = rises[:2].max()  # the last may still be on its way up, and fall again
        if rises.min() >= max(STAIRS_LIKENESS * kept, least_rise / 3):
            stairs = Stairs(t[first:], np.minimum(floor[first:], floor[thirds[2]] + kept))
            noise = np.median(np.abs(np.diff(low[first:], 2)))
            if rises.min() > STAIRS_OVER_NOISE * noise and _goes_on(stairs, floor[first:], kept):
                return stairs
        length /= SHORTER
    return None


def _goes_on(stairs: Stairs, whole_floor: Floats, rise: float) -> bool:
    """Return whether stepwise growth continues: its present pause is like its earlier ones."""
    t, gain = stairs.t, rise / 8
    later = whole_floor.searchsorted(whole_floor + gain)
    has_resumed = later < len(t)
    longest = (t[later[has_resumed]] - t[has_resumed]).max()
    pause = t[-1] - t[has_resumed][-1]
    if_steady = (t[-1] - t[0]) * gain / (stairs.floor[-1] - stairs.floor[0])
    return bool(longest > 2 * if_steady and pause <= LONGEST_PAUSE * longest)
