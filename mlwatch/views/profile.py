"""Where the time of a range went: whole stacks, the user's lines, and the change from another."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import NamedTuple

import msgspec

from mlwatch.recording import Recording
from mlwatch.recording.records import Call, Calls, Profile, Source

MOST_DEPTH = 200  # a damaged file may have calls that lead in a circle
LEAST_BOX_SHARE = 0.001
_INLINE = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")


class Place(NamedTuple):
    """A stack frame's file, line and function. Only frames of the user's code have a line."""

    file: str
    line: int | None
    function: str

    @property
    def label(self) -> str:
        name = PurePath(self.file).name
        return f"{self.function} ({name}:{self.line})" if self.line else f"{self.function} ({name})"

    @property
    def likeness(self) -> tuple[str, int | None, str]:
        """A key that matches this place in another rank or recording, even in another folder."""
        return PurePath(self.file).name, self.line, self.function


Stack = tuple[Place, ...]  # outermost first
OUTSIDE = Place("a library", None, "outside your code")


@dataclass(frozen=True)
class TimeProfile:
    samples: int
    seconds: dict[Stack, float]
    has_stacks: bool  # a recording from an earlier release has only lines

    @property
    def total_s(self) -> float:
        return sum(self.seconds.values())


class LineShare(msgspec.Struct, frozen=True):
    file: str
    line: int
    function: str
    share: float
    source: str | None = None
    change: float | None = None  # in its share, from what it is compared with


class FunctionShare(msgspec.Struct, frozen=True):
    file: str
    function: str
    share: float
    change: float | None = None


def profile_of(process: Recording, start: float, end: float) -> TimeProfile:
    """Return where a range's time went. Samples that straddle an edge count in proportion."""
    by_call: dict[int, float] = defaultdict(float)
    seconds: dict[Stack, float] = defaultdict(float)
    samples = 0.0
    for profile in process.records(Profile, start):
        inside = min(profile.t, end) - max(profile.t - profile.span_s, start)
        count = sum(row.samples for row in profile.rows)
        if inside <= 0 or not count:
            continue
        samples += count * inside / profile.span_s
        weight = sum(profile.calls.values())
        for call, part in profile.calls.items() if weight > 0 else ():
            by_call[call] += inside * part / weight
        for row in () if weight > 0 else profile.rows:
            place = Place(row.site.file, row.site.line, row.site.function) if row.site else OUTSIDE
            seconds[(place,)] += inside * row.samples / count
    calls = {call.id: call for record in process.records(Calls) for call in record.calls}
    stacks: dict[int, Stack] = {}
    for call, time in by_call.items():
        seconds[_stack_of(call, calls, stacks) or (OUTSIDE,)] += time
    return TimeProfile(round(samples), {s: t for s, t in seconds.items() if t > 0}, bool(by_call))


def _stack_of(
    identity: int, calls: dict[int, Call], known: dict[int, Stack], depth: int = 0
) -> Stack:
    if identity not in known:
        call = calls.get(identity) if depth < MOST_DEPTH else None
        above = _stack_of(call.parent, calls, known, depth + 1) if call else ()
        known[identity] = (*above, Place(call.file, call.line, call.function)) if call else ()
    return known[identity]


def _shares(profile: TimeProfile, *, of_functions: bool) -> Counter[Place]:
    """Return the share of time of each of the user's lines or functions.

    The innermost of the user's frames gets the time, with that of the libraries that it calls.
    """
    shares: Counter[Place] = Counter()
    total = profile.total_s
    for stack, seconds in profile.seconds.items():
        users = [place for place in stack if place.line is not None]
        if users:
            # A comprehension is part of the function around it.
            own = [place for place in users if place.file == users[-1].file]
            named = [place for place in own if place.function not in _INLINE] or own
            line = None if of_functions else users[-1].line
            place = Place(users[-1].file, line, named[-1].function)
            shares[place] += seconds / total  # type: ignore[assignment]
    return shares


def _with_changes(
    profile: TimeProfile, baseline: TimeProfile | None, *, of_functions: bool
) -> Iterator[tuple[Place, float, float | None]]:
    """Yield each place with its share and its change from the baseline, the largest first.

    Places that only the baseline has come last, with a share of 0.
    """
    shares = _shares(profile, of_functions=of_functions)
    before = _shares(baseline, of_functions=of_functions) if baseline else Counter()
    earlier = {place.likeness: share for place, share in before.items()}
    for place, share in shares.most_common():
        yield place, share, share - earlier.pop(place.likeness, 0) if baseline else None
    yield from ((p, 0.0, -share) for p, share in before.most_common() if p.likeness in earlier)


def hot_lines(
    process: Recording, profile: TimeProfile, baseline: TimeProfile | None = None
) -> list[LineShare]:
    texts = {
        (source.file, number): text.strip()
        for source in process.records(Source)
        for number, text in enumerate(source.lines, source.first_line)
    }
    return [
        LineShare(file, line or 0, function, share, texts.get((file, line or 0)), change)
        for (file, line, function), share, change in _with_changes(
            profile, baseline, of_functions=False
        )
    ]


def hot_functions(profile: TimeProfile, baseline: TimeProfile | None = None) -> list[FunctionShare]:
    changes = _with_changes(profile, baseline, of_functions=True)
    return [FunctionShare(p.file, p.function, share, change) for p, share, change in changes]


class Box(NamedTuple):
    """One box of a flame graph. Its left edge and its width are shares of the whole."""

    depth: int
    left: float
    width: float
    place: Place
    change: float | None


@dataclass
class _Node:
    place: Place
    share: float = 0.0
    children: dict[object, _Node] = field(default_factory=dict)


def _tree(profile: TimeProfile) -> _Node:
    root, total = _Node(OUTSIDE, 1.0), profile.total_s
    keys = {place: place.likeness for place in {p for stack in profile.seconds for p in stack}}
    for stack, seconds in profile.seconds.items():
        node = root
        for place in stack:
            node = node.children.get(keys[place]) or node.children.setdefault(
                keys[place], _Node(place)
            )
            node.share += seconds / total
    return root


def flame_of(profile: TimeProfile, baseline: TimeProfile | None = None) -> list[Box]:
    """Lay out a flame graph, each box followed by those of its callees.

    Siblings keep their order as their shares change.
    """
    boxes: list[Box] = []

    def add(node: _Node, before: _Node | None, depth: int, left: float) -> None:
        for key, child in sorted(node.children.items(), key=lambda pair: _order(pair[1].place)):
            earlier = before.children.get(key) if before else None
            change = child.share - (earlier.share if earlier else 0) if baseline else None
            if child.share >= LEAST_BOX_SHARE:
                boxes.append(Box(depth, left, child.share, child.place, change))
                add(child, earlier, depth + 1, left)
            left += child.share

    add(_tree(profile), _tree(baseline) if baseline else None, 0, 0.0)
    return boxes


def _order(place: Place) -> tuple[str, int, str]:
    return place.file, place.line or 0, place.function


def matching_share(boxes: list[Box], text: str) -> float:
    """Return the share of time spent in or under a frame whose label contains `text`."""
    share, covered_until = 0.0, 0.0
    for box in boxes:
        if box.left >= covered_until - 1e-9 and text.casefold() in box.place.label.casefold():
            share, covered_until = share + box.width, box.left + box.width
    return share
