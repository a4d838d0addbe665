"""Find the job's objects of certain classes, such as its models, without holding them."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator
from types import FrameType
from typing import Any

from ..core.atomic import MOVED_ON, read
from ..core.context import Task
from ..core.framework import FRAMEWORKS
from ..core.sources import ModuleIndex
from . import MAX_OBJECTS, in_slices
from .roots import roots
from .walk import Spot, Walk


class Located:
    def __init__(self, classes: Collection[str], every: Collection[str] = ()) -> None:
        """Prepare a search for `classes`, each named as "package.Class". Subclasses count too.

        A large container is only sampled, unless the sample has one of the classes in `every`.
        """
        self._classes, self._every, self.is_complete = set(classes), set(every), True
        self._spots: list[Spot] = []

    def search(self, last_frames: list[FrameType]) -> Task:
        return in_slices(self._walk(last_frames), {"cpu_s": 0.0})

    def _walk(self, last_frames: list[FrameType]) -> Iterator[None]:
        modules = ModuleIndex()
        yield from modules.refresh()
        walk = Walk({}, MAX_OBJECTS, modules.namespaces, self._note)
        # A way through a callback of the user's, such as `training_step`, would soon lead nowhere.
        starts = roots(modules.users, last_frames, walk.sizers, False, users_first=False)
        for root, variables in starts:
            yield from walk.visit(root, variables)
        yield from walk.finish()
        self.is_complete = walk.complete

    def _note(self, spot: Spot) -> bool:
        if spot.info.lineage & self._classes:
            self._spots.append(spot)
        return bool(spot.info.lineage & self._every)

    def has_optimizer(self) -> bool:
        kinds = {name for framework in FRAMEWORKS for name in framework.optimizer_classes}
        return any(spot.info.lineage & kinds for spot in self._spots)

    def objects(self, *classes: str) -> list[tuple[Spot, Any]]:
        """Return the found objects of `classes` that still exist. The caller must not keep them."""
        found: dict[int, tuple[Spot, Any]] = {}
        for spot in self._spots:
            with contextlib.suppress(*MOVED_ON):
                thing = None if spot.info.lineage.isdisjoint(classes) else read(spot.way)
                if type(thing) is spot.info.kind:
                    found.setdefault(id(thing), (spot, thing))
        return list(found.values())
