"""The holders that keep growing from census to census."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import islice, pairwise

from mlwatch.diagnosis.thresholds import LEAST_CENSUSES, LONGEST_PAUSE
from mlwatch.diagnosis.trend import Span
from mlwatch.recording.records import Census, Holder

MOST_CENSUSES = 9
# The least rise that counts, by figure.
FIGURES = {
    "bytes": 2**18,
    "items": 4,
    "tapes": 4,
    "graph_tensors": 4,
    "graph_nodes": 100,
    "graph_ops": 10,
    "models": 2,
    "handles": 4,
}


@dataclass(frozen=True)
class Grower:
    first: Holder
    last: Holder
    start: float
    end: float
    growing: frozenset[str]
    worker: int | None
    # Where it has not grown at its usual times: when it last did. The source must then agree.
    paused_at: float | None = None

    def rise(self, figure: str) -> int:
        return int((getattr(self.last, figure) or 0) - (getattr(self.first, figure) or 0))

    def rate(self, figure: str) -> float:
        return self.rise(figure) / (self.end - self.start)

    @property
    def is_in_library_call(self) -> bool:
        """Whether the holder is local to a library's function, and so ends when that returns."""
        return self.last.called_from is not None and self.last.called_from.file != self.last.file


def _spread(censuses: list[Census], start: float, end: float) -> list[Census]:
    """Pick a few censuses evenly over the range, so that a burst of them gets no extra weight."""
    within = [census for census in censuses if start <= census.t <= end]
    moments = (start + (end - start) * n / (MOST_CENSUSES - 1) for n in range(MOST_CENSUSES))
    nearest = (min(within, key=lambda census: abs(census.t - t)) for t in moments) if within else ()
    return list({census.t: census for census in nearest}.values())


def _keeps_growing(values: list[int], least: int) -> bool:
    rise, changes = values[-1] - values[0], [b - a for a, b in pairwise(values)]
    usual = rise / len(changes)
    return (
        rise >= least
        and sum(change > 0.1 * usual for change in changes) >= 0.7 * len(changes)
        and min(changes) > -0.25 * rise
        and sum(changes[-2:]) > 0.4 * usual
    )


def _is_new_high(figure: str, last: Holder, earlier: list[Holder]) -> bool:
    """Return whether a holder's `figure` is well above its earlier values.

    A graph that spans a window of steps, and is then freed, climbs only to where it has been.
    """
    highest = max((getattr(holder, figure) or 0 for holder in earlier), default=0)
    return bool(getattr(last, figure) > 1.25 * highest)


def _within(censuses: list[Census], span: Span, start: float) -> list[Grower]:
    chosen = _spread(censuses, start, span.end)
    if len(chosen) < LEAST_CENSUSES:
        return []
    found: dict[tuple[str, str], Grower] = {}
    for key, life in lives_of(chosen).items():
        (began, first), (ended, last) = life[0], life[-1]
        if (
            len(life) < LEAST_CENSUSES
            or ended < chosen[-2].t
            or ended - began < span.shortest_s / 2
        ):
            continue
        growing = {
            figure
            for figure, least in FIGURES.items()
            if _keeps_growing([getattr(holder, figure) or 0 for _, holder in life], least)
        }
        if growing:
            before = (census for census in censuses if span.start <= census.t < began)
            earlier = [
                holder for census in before for holder in census.holders if holder.key == key
            ]
            growing = {figure for figure in growing if _is_new_high(figure, last, earlier)}
        if last.capacity is not None and (last.items or 0) >= last.capacity:
            continue
        if growing:
            found[key] = Grower(first, last, began, ended, frozenset(growing), chosen[-1].worker)
    return _innermost(found, chosen)


def lives_of(censuses: list[Census]) -> dict[tuple[str, str], list[tuple[float, Holder]]]:
    lives: dict[tuple[str, str], list[tuple[float, Holder]]] = defaultdict(list)
    for census in censuses:
        for holder in census.holders:
            lives[holder.key].append((census.t, holder))
    return lives


def _level(holder: Holder) -> int:
    if holder.items is not None:
        return holder.items
    return holder.graph_nodes or (holder.tensor_bytes if holder.tensors == 1 else 0)


def _by_fits(life: list[tuple[float, Holder]], span: Span) -> Grower | None:
    """Detect a holder that only ever gains, but with pauses, as when each evaluation adds to it."""
    levels = [_level(holder) for _, holder in life]
    start = max((n for n in range(1, len(life)) if levels[n] < levels[n - 1]), default=0)
    rises = [n for n in range(start + 1, len(life)) if levels[n] > levels[n - 1]]
    if len(rises) < 2 or levels[-1] <= 1.25 * max(levels[:start], default=0):
        return None
    times = [life[n][0] for n in rises]
    has_resumed = any(later - earlier > 1 for earlier, later in pairwise(rises))
    if not has_resumed and times[-1] - life[rises[0] - 1][0] < span.shortest_s:
        return None
    longest = max(later - earlier for earlier, later in pairwise(times))
    first, (ended, last) = life[rises[0] - 1][1], life[-1]
    began = max(life[start][0], min(life[rises[0] - 1][0], times[0] - longest))
    is_regular = has_resumed and len(rises) > 2 and ended - times[-1] <= LONGEST_PAUSE * longest
    grower = Grower(first, last, began, ended, frozenset(), None, None if is_regular else times[-1])
    growing = {figure for figure, least in FIGURES.items() if grower.rise(figure) >= least}
    is_full = last.capacity is not None and (last.items or 0) >= last.capacity
    return replace(grower, growing=frozenset(growing)) if growing and not is_full else None


def _with_pauses(censuses: list[Census], span: Span) -> list[Grower]:
    if len(censuses) < LEAST_CENSUSES:
        return []
    present = {
        key: life for key, life in lives_of(censuses).items() if life[-1][0] >= censuses[-2].t
    }
    found = {key: each for key, life in present.items() if (each := _by_fits(life, span))}
    worker = censuses[-1].worker
    return [replace(each, worker=worker) for each in _innermost(found, censuses[-2:])]


def parents_of(censuses: list[Census]) -> dict[tuple[str, str], tuple[str, str]]:
    return {
        holder.key: census.holders[holder.parent].key
        for census in censuses
        for holder in census.holders
        if holder.parent is not None and holder.parent < len(census.holders)
    }


def _innermost(found: dict[tuple[str, str], Grower], censuses: list[Census]) -> list[Grower]:
    """Keep the growers that cause the growth, and drop the objects that only contain them.

    A container that gains items counts as a cause.
    """
    parents = parents_of(censuses) if found else {}
    passed_on = set()
    for key, grower in found.items():
        parent = parents.get(key)
        while parent is not None and parent not in passed_on:
            outer = found.get(parent)
            counted = outer.growing - {"items"} if outer else set()
            if outer and ("items" not in outer.growing or counted & grower.growing):
                passed_on.add(parent)
            parent = parents.get(parent)
    return [grower for key, grower in found.items() if key not in passed_on]


def find_growers(censuses: list[Census], span: Span) -> list[Grower]:
    """Return the growing holders, fastest first, each over the longest window of its growth."""
    found: dict[tuple[str, str], Grower] = {}
    steady = (_within(censuses, span, start) for start in list(span.window_starts())[::2])
    paused = _with_pauses(censuses, span)
    # The long view of one that grows by fits is truer than a short one of its latest fit.
    regular = [grower for grower in paused if grower.paused_at is None]
    for growers in (*islice(steady, 1), regular, *steady, paused):
        for grower in growers:
            path = grower.last.path
            related = (
                known.last.scope == grower.last.scope
                and (_leads_to(known.last.path, path) or _leads_to(path, known.last.path))
                for known in found.values()
            )
            if not any(related):
                found[grower.last.key] = grower
    return sorted(found.values(), key=lambda grower: -grower.rate("bytes"))


def _leads_to(outer: str, inner: str) -> bool:
    return inner == outer or inner.startswith((f"{outer}.", f"{outer}["))
