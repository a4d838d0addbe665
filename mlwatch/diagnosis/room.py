"""How soon a process runs out of host memory, by its last few seconds alone.

A finding's forecast is better founded, but a fast leak can end the job before there is one.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from mlwatch.diagnosis.pace import typical_step
from mlwatch.recording import Recording, names

WINDOW_S, LEAST_WINDOW_S, FLOORS = 12.0, 3.0, 6


class Outlook(NamedTuple):
    seconds: float = math.inf
    used_share: float = 0.0  # of all that it could have


def host_room(process: Recording, t: float) -> float | None:
    """Return the host memory that was left at time `t`, under the tightest limit."""
    series = (process.series(name) for name in (names.HOST_AVAILABLE, names.CGROUP_AVAILABLE))
    rooms = ((each.at(t), each.first[1]) for each in series if each.first)
    return min((first if room is None else room for room, first in rooms), default=None)


def outlook(process: Recording, since: float = 0.0) -> Outlook:
    """Estimate how soon host memory runs out, from readings after `since` alone.

    The time is infinite unless memory's low point rises in every part of the window.
    """
    used, step_s = process.series(names.RSS_ANON), typical_step(process)
    if step_s is None or used.last is None:
        return Outlook()
    now, level = used.last
    start = max(now - max(WINDOW_S, FLOORS * step_s), since, process.start_s)
    room = host_room(process, now)
    if room is None or now - start < max(LEAST_WINDOW_S, FLOORS * step_s * 0.99):
        return Outlook()
    floors = used.buckets(start, now, FLOORS)
    slopes = np.diff(floors.low) / np.diff(floors.t)
    if len(slopes) < FLOORS // 2 or slopes.min() <= 0:
        return Outlook()
    left = max(room - (float(floors.high.max()) - level), 0.0)
    return Outlook(left / float(np.median(slopes)), 1 - left / (level + room))
