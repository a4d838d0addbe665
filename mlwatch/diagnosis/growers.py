"""The holders that keep growing from census to census."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

from mlwatch.diagnosis.trend import Span
from mlwatch.recording.records import Census, Holder

LEAST_CENSUSES = 3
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
}


@dataclass(frozen=True)
class Grower:
    first: Holder
    last: Holder
    start: float
    end: float
    growing: frozenset[str]
    worker: int | None

    def rise(self, figure: str) -> int:
        return int((getattr(self.last, figure) or 0) - (getattr(self.first, figure) or 0))

    def rate(self, figure: str) -> float:
        return self.rise(figure) / (self.end - self.start)

    @property
    def is_filling(self) -> bool:
        """Whether it is on its way to a bound of its own."""
        return self.last.capacity is not None


def _spread(censuses: list[Census], start: float, end: float) -> list[Census]:
    """An even few, so that a burst of censuses counts for no more than its time."""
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
    """A graph that spans a window of steps, and is then freed, climbs only to where it has been."""
    highest = max((getattr(holder, figure) or 0 for holder in earlier), default=0)
    return bool(getattr(last, figure) > 1.25 * highest)


def _within(censuses: list[Census], span: Span, start: float) -> list[Grower]:
    chosen = _spread(censuses, start, span.end)
    if len(chosen) < LEAST_CENSUSES:
        return []
    lives: dict[tuple[str, str], list[tuple[float, Holder]]] = defaultdict(list)
    for census in chosen:
        for holder in census.holders:
            lives[holder.key].append((census.t, holder))
    found: dict[tuple[str, str], Grower] = {}
    for key, life in lives.items():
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
    return _innermost(
        found,
        {
            h.key: c.holders[h.parent].key
            for c in chosen
            for h in c.holders
            if h.parent is not None and h.parent < len(c.holders)
        },
    )


def _innermost(
    found: dict[tuple[str, str], Grower], parents: dict[tuple[str, str], tuple[str, str]]
) -> list[Grower]:
    """An object grows because something in it does. A container that gains items is the cause."""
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
    """Each over the longest window in which it grows. The fastest first."""
    found: dict[tuple[str, str], Grower] = {}
    for start in list(span.window_starts())[::2]:
        for grower in _within(censuses, span, start):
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
