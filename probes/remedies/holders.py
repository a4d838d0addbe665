"""The base for remedies that go through the variables (holders) that the monitor has chosen."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Any

from ..census.classes import ClassInfo
from ..census.referents import attributes_of
from ..core.atomic import Query, constant, read
from .base import Refusal, Remedy

CONTAINERS = (list, deque, tuple, dict)
PATIENCE_S = 15.0
HolderKey = tuple[str, str]  # a scope and a path


def container_kind(thing: Any) -> Any:
    return next((kind for kind in CONTAINERS if issubclass(type(thing), kind)), None)


def newest_first(container: Any, start: int, stop: int) -> list[Any]:
    kind = container_kind(container)
    if kind in (list, tuple):
        end = max(kind.__len__(container) - start, 0)
        return [*reversed(kind.__getitem__(container, slice(max(end - stop + start, 0), end)))]
    items = reversed(dict.values(container)) if kind is dict else deque.__reversed__(container)
    return list(islice(items, start, stop))


class HolderRemedy(Remedy):
    needs_steps = True

    def find_holders(self) -> None:
        self._unseen = [(scope, path) for scope, path in self.options.holders]
        self._classes: dict[int, ClassInfo] = {}
        self.target = ", ".join(path for _, path in self._unseen)
        self.ways: dict[HolderKey, list[Query]] = {}
        self.look_up()
        if not self.ways and not self.options.standby:
            raise Refusal("The variable no longer exists.")

    def look_up(self) -> None:
        """Look in the latest memory scan for the chosen variables that have not been found yet.

        In a rank that is standing by, a variable may first appear in any scan.
        """
        if self._unseen:
            known = self.context.holder_ways.copy()
            self.ways.update({key: known[key] for key in self._unseen if key in known})
            self._unseen = [key for key in self._unseen if key not in known]

    def follow_steps(self, action: Callable[[], None]) -> None:
        # The holders fill in other ranks only, so there is no first result to wait for.
        if self.options.standby:
            self.detail = f"Standing by: {self.target} is not growing in this rank."
        else:
            self.waiting_for = "the end of a step"
        self.after_each_step(action)

    def fields_of(self, thing: Any, may_open: Callable[[ClassInfo], object]) -> list[Any]:
        info = self._classes.get(id(type(thing)))
        if info is None:
            info = self._classes[id(type(thing))] = ClassInfo(type(thing))
        parts = attributes_of(constant(thing), info) if may_open(info) else ()
        return [read(part.way) for part in parts]
