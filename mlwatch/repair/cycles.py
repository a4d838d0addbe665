"""Find the cycles (whole steps, or whole models) over which a job is measured.

Memory rises and falls within each, so a span of seconds may hold a peak or miss it by chance.
"""

from __future__ import annotations

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mlwatch.recording import Recording, Series, names
from mlwatch.recording.records import Activity
from mlwatch.remedies.spec import Cycle

ENOUGH = 3  # growth is a slope between floors, and one odd floor must not decide it
# A remedy spends its first ones on tracing, or on checking itself against the job's own path.
WARM_UP: dict[Cycle, int] = {"steps": 2, "models": 1}
SETTLE_S = 1.0
_SAME_BATCH_S = 0.5  # the probe reports new models about once a second
_EDGE_S = 0.001  # keeps the end of the cycle before out of a stretch


class Stretch(NamedTuple):
    """A span of time that holds `cycles` whole steps or models. With none, it is a plain span."""

    start: float
    end: float
    cycles: int


def series_of(recording: Recording, unit: Cycle) -> Series:
    """Return a series with the end time and the length of each step, or of each model."""
    if unit == "steps":
        return recording.series(names.STEP)
    built = [each for each in recording.records(Activity) if each.what == "model"]
    # A model that has others inside is built on several lines, and one of them is enough.
    sites = Counter(each.site for each in built).most_common(1)
    times = [each.t for each in built if each.site == sites[0][0]]
    starts = times[:1] + [t for earlier, t in pairwise(times) if t - earlier > _SAME_BATCH_S]
    models = Series()
    if len(starts) > 1:
        models.extend(np.array(starts[1:]), np.diff(starts))
    return models


def _start_of(cycles: Series, index: int) -> float:
    end = float(cycles.time_of(index))
    return end - (cycles.at(end) or 0.0)


def _first_whole(cycles: Series, since: float) -> int:
    """Return the index of the first cycle to begin at or after `since`. It may be still to come."""
    index = cycles.count(end=since)
    is_cut = index < len(cycles) and _start_of(cycles, index) < since
    return index + 1 if is_cut else index


def _from_index(cycles: Series, first: int, otherwise: Stretch) -> Stretch:
    count = len(cycles)
    if first >= count:
        return otherwise
    end = float(cycles.time_of(count - 1))
    return Stretch(_start_of(cycles, first) + _EDGE_S, end, count - first)


def latest(cycles: Series, now: float, length_s: float, earliest: float) -> Stretch:
    """Return the stretch of whole cycles in the last `length_s`.

    It reaches further back if there are too few, but never before `earliest`.
    """
    first = min(_first_whole(cycles, now - length_s), len(cycles) - ENOUGH)
    first = max(first, _first_whole(cycles, earliest))
    return _from_index(cycles, first, Stretch(max(now - length_s, earliest), now, 0))


def after_change(cycles: Series, unit: Cycle, changed_at: float, now: float) -> Stretch:
    """Return the stretch of cycles that ran entirely under a remedy, once it had warmed up."""
    settled_at = changed_at + SETTLE_S
    first = max(_first_whole(cycles, changed_at) + WARM_UP[unit], _first_whole(cycles, settled_at))
    return _from_index(cycles, first, Stretch(min(settled_at, now), now, 0))
