"""After each step, release the graphs and tapes that the chosen variables hold."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from time import monotonic
from typing import Any

from ..census.classes import ClassInfo
from ..core.atomic import MOVED_ON, Query, ask, read
from ..core.waiting import users_threads_wait
from .base import Refusal
from .holders import CONTAINERS, PATIENCE_S, HolderKey, HolderRemedy, container_kind, newest_first

INTERVAL_S = 0.02
SHORTEST_SLICE_S, SHARE_OF_STEP = 0.01, 0.3
RECHECKED = 4  # the newest items may still have had another name at the last step
OLDER_PER_STEP = 200
MAX_DEPTH, MAX_PARTS = 3, 64
PATIENCE_STEPS = 20


class Releaser:
    """The interface to one framework's part of `release-tapes`.

    A subclass is built from the remedy, and may then raise Refusal.
    """

    def __init__(self, remedy: ReleaseTapes, kind: type, *, is_thread_safe: bool) -> None:
        """Handle objects of `kind`. Unless `is_thread_safe`, work only while other threads wait."""
        self.remedy, self.kind, self.is_thread_safe = remedy, kind, is_thread_safe

    def release(self, thing: Any, container: Any, is_unused: bool) -> None:
        """Release the graph or tape of `thing`, which is in `container` unless that is None.

        `is_unused` says that the job never uses `thing` again.
        """
        raise NotImplementedError

    def work(self, seconds: float) -> None:
        """Go on with what `release` has left for later."""

    def is_searching(self) -> bool:
        return False

    def progress(self) -> str | None:
        """Describe what has been freed without loss so far, or return None if nothing has."""
        return None


def _have_one_name(things: list[Any]) -> list[bool]:
    """Return, for each item, whether it has just one owner besides this list.

    A second owner could be another use of it.
    """
    things.append(object())
    counts = [sys.getrefcount(thing) for thing in things]
    things.pop()
    return [count <= counts[-1] + 1 for count in counts[:-1]]


def _is_users_record(info: ClassInfo) -> bool:
    """Return whether to look inside instances of a class: the user's own, or SimpleNamespace.

    The check that a tape is unused covers the uses of these classes only.
    """
    return info.is_users or info.name == "SimpleNamespace"


class _Holder:
    def __init__(self, ways: list[Query], is_checked: bool) -> None:
        """Track one variable, given a query for each object on its path.

        `is_checked` says that the monitor has shown from the source that its tapes are not used
        again.
        """
        self.ways, self.is_checked = ways, is_checked
        self._length: int | None = None
        self._older = 0

    def has_second_name(self) -> bool:
        """Return whether a container on this variable's path has a second reference to it.

        Objects that are not containers are checked in the source instead.
        """
        # One reference is its owner's, and one the query's.
        ways = (way for way in self.ways if issubclass(read(ask(type, way)), CONTAINERS))
        return any(read(ask(sys.getrefcount, way)) > 2 for way in ways)

    def next_items(self) -> list[Any]:
        """Return the variable's new items and a few older ones, so that no step waits long."""
        holder = read(self.ways[-1])
        kind = container_kind(holder)
        if kind is None:
            return [holder]
        length = kind.__len__(holder)
        added = 0 if self._length is None else max(length - self._length, 0)
        fresh, self._length = added + RECHECKED, length
        start = max(self._older + added, fresh)
        stop = start + OLDER_PER_STEP
        self._older = stop if stop < length else 0
        return newest_first(holder, 0, fresh) + newest_first(holder, start, stop)


class ReleaseTapes(HolderRemedy):
    _releasers: Sequence[Releaser] = ()

    def prepare(self) -> None:
        self.find_holders()
        self._checked = {(scope, path) for scope, path in self.options.checked}
        self.has_unchecked_holders = not self._checked.issuperset(map(tuple, self.options.holders))
        self._holders: dict[HolderKey, _Holder] = {}
        self._idle_steps, self._due, self.deadline = 0, 0.0, 0.0
        # Set by the releasers: whether one has discarded something for good, or why it could not.
        self.has_discarded, self.obstacle = False, ""
        self._releasers = [adapter(self) for adapter in self.adapters()]

    def install(self) -> None:
        self._answer_by = monotonic() + PATIENCE_S
        self.follow_steps(self._on_step)

    def remove(self) -> None:
        super().remove()
        self._releasers = ()  # and with them the nodes that they had still to visit

    def _on_step(self) -> None:
        releasers = self._releasers
        if monotonic() < self._due:
            return
        self.look_up()
        if not all(each.is_thread_safe for each in releasers) and not users_threads_wait():
            self.obstacle = (
                "Another thread of the job is always running, and may be using the data."
            )
        else:
            slice_s = max(SHORTEST_SLICE_S, SHARE_OF_STEP * self.steps.duration)
            self.deadline = monotonic() + slice_s / 2
            for key, ways in self.ways.items():
                self._sweep(self._holders.setdefault(key, _Holder(ways, key in self._checked)))
            for releaser in releasers:
                releaser.work(slice_s)
        self._due = monotonic() + INTERVAL_S
        if self.waiting_for:
            self._report_progress(releasers)

    def _report_progress(self, releasers: Sequence[Releaser]) -> None:
        if progress := next(filter(None, (each.progress() for each in releasers)), None):
            self.detail = progress
        elif self.has_discarded:
            self.detail = (
                f"Permanently releasing the graphs or tapes in {self.target}, after each step."
            )
        elif any(each.is_searching() for each in releasers):
            if monotonic() < self._answer_by:
                return
            self.detail = (
                f"Searching the long graphs in {self.target} for tensors to release, a part at "
                "each step."
            )
        else:
            self._idle_steps += 1
            if self._idle_steps > PATIENCE_STEPS:
                why = self.obstacle or (
                    "The tensors that its graphs have saved are tiny, or in use elsewhere."
                )
                raise Refusal(
                    f"Nothing in {self.target} can be released safely. {why} Use --force only if "
                    "you know that no gradient is ever taken through it."
                )
            return
        self.waiting_for = None

    def _sweep(self, holder: _Holder) -> None:
        try:
            may_empty = holder.is_checked and not holder.has_second_name()
            things = holder.next_items()
        except MOVED_ON:  # its function is not running just now
            return
        self._release(things, read(holder.ways[-1]) if self.options.force else None, may_empty, 0)

    def _release(self, things: list[Any], container: Any, may_empty: bool, depth: int) -> None:
        for is_alone, thing in zip(_have_one_name(things), things):
            kind = type(thing)
            if releaser := next((r for r in self._releasers if issubclass(kind, r.kind)), None):
                releaser.release(thing, container, may_empty and is_alone)
            elif depth < MAX_DEPTH:
                self._release(self._contents(thing), thing, may_empty and is_alone, depth + 1)

    def _contents(self, thing: Any) -> list[Any]:
        if container_kind(thing):
            return newest_first(thing, 0, MAX_PARTS)
        return self.fields_of(thing, _is_users_record)
