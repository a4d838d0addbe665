"""Walk forward from the job's variables, giving each object to the first name that reaches it.

`gc.get_objects` and `gc.get_referrers` are never used: they stop the job for as long as its heap is
large, and expose objects that other threads are still building.

The walk never keeps an object, only a *way* to it: a query (see `core/atomic.py`) that fetches it
again. So the job may change during the walk.
"""

from __future__ import annotations

import contextlib
import types
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..core.atomic import IT, MOVED_ON, Query, ask, item, read, read_at, together
from ..core.framework import FRAMEWORKS, frameworks_in_use
from .classes import ClassInfo, is_users_class
from .figures import FigureSizer
from .referents import SAMPLE, TEXTS, Referent, attributes_of, field, items_of
from .sizes import ArraySizer, HandleSizer, Leaf, Measure, Sizer
from .tally import Root, Tally

MAX_DEPTH = 12
# Each read follows its way from the start, on the C stack.
MAX_HOPS = 400
# Beyond this, the walk goes depth first. So many more objects of ours would set off a full garbage
# collection, which stops a large job for a second.
LONG_QUEUE = 1000
MAX_NAMED_ITEMS = 24
MAX_TALLIES = 9000
MAX_WHOLE = 10_000  # items of a container that is searched whole
MODEL = "model"
_SIZES = {id(float): 24, id(complex): 32, id(bool): 0, id(type(None)): 0, id(types.CodeType): 0}
_TEXTS = set(map(id, TEXTS))
_OPTIMIZERS = {name for framework in FRAMEWORKS for name in framework.optimizer_classes}
_MODELS = {name for framework in FRAMEWORKS for name in framework.model_classes}
SHARDED_CLASSES = {name for framework in FRAMEWORKS for name in framework.sharded_classes}
_OPAQUE = {"logging.Manager", "inspect.Signature", "inspect.FullArgSpec"}
_OPAQUE |= {name for framework in FRAMEWORKS for name in framework.opaque_classes}
_AS_CLASS = item(field(type, "__mro__", IT), 0)
_LENGTH_AND_SIZE = {
    kind: together(ask(kind.__len__, IT), ask(kind.__sizeof__, IT))
    for kind in (dict, list, tuple, deque, set, frozenset)
}


class _Inherited(NamedTuple):
    """What an object inherits from those that it was reached through."""

    root: Root
    owner: list[str]
    weight: float = 1.0  # a sampled item stands for many
    role: str = "others"
    in_model: bool = False
    hops: int = 0
    is_hidden: bool = False  # the way leads through a private attribute of a library's object
    path: str = ""  # only where spots are wanted


class Spot(NamedTuple):
    """An object that the walk has reached. `tally` is its own, or that of the nearest name."""

    way: Query
    info: ClassInfo
    tally: Tally
    weight: float
    path: str  # also of an item that has no tally


def _ignore(leaf: Leaf) -> None:
    pass


class Walk:
    def __init__(
        self,
        memos: dict[str, dict[Any, Any]],
        budget: int,
        namespaces: set[int],
        on_spot: Callable[[Spot], bool] | None = None,
    ) -> None:
        """Prepare a walk over about `budget` objects at most, calling `on_spot` for each.

        If `on_spot` returns true for a sampled item, all of that item's container is walked.
        """
        self._on_spot, self._wants_all = on_spot, False
        self.tallies: list[Tally] = []
        self.by_device: dict[str, dict[str, float]] = {}  # bytes of tensors, then by role
        self.sizers: list[Sizer] = [ArraySizer(), HandleSizer(), FigureSizer(self.by_device, {})]
        for framework in frameworks_in_use():
            if framework.sizer:
                memo = memos.setdefault(framework.package, {})
                self.sizers.append(framework.load(framework.sizer)(self.by_device, memo))
        self.complete = not any(sizer.problem for sizer in self.sizers)
        self._budget, self._reserve, self._most_tallies = budget, 0, MAX_TALLIES
        self._names_given: set[str] = set()
        # A variable is one holder, in however many threads or calls it lives.
        self._variables: dict[object, Tally] = {}
        self._classes: dict[int, tuple[ClassInfo, Measure | None]] = {}
        self._seen = namespaces.copy()
        self._queue: deque[tuple[Referent, Tally, bool, _Inherited]] = deque()
        self._sampled: deque[tuple[Query, Any, int, Tally, _Inherited]] = deque()

    def visit(self, root: Root, variables: list[Referent]) -> Iterator[None]:
        """Walk from one scope's variables, yielding after each object so that the job can run."""
        # One vast structure must not leave the later roots unseen.
        self._reserve = self._budget // 3
        self._most_tallies = MAX_TALLIES - (MAX_TALLIES - len(self.tallies)) // 3
        context = _Inherited(root, [], root.weight)
        for part in variables:
            key, count = (root.scope, root.file, part.label), len(self.tallies)
            same = self._variables.get(key)
            is_new = part.identity not in self._seen
            self._reach(part, same, same is None, context)
            if same is None and len(self.tallies) > count:
                self._variables[key] = self.tallies[count]
            elif (
                same and is_new and part.identity in self._seen and same.root.thread != root.thread
            ):
                same.handles += root.weight  # a thread of its own keeps this one
        yield from self._drain()

    def finish(self) -> Iterator[None]:
        """Walk the items sampled from large containers.

        They come last, so that whatever they share has already been counted, once.
        """
        self._reserve = 0
        while self._sampled and self._budget > 0:
            way, container, length, tally, context = self._sampled.popleft()
            self._wants_all = False
            with contextlib.suppress(*MOVED_ON):
                length = min(length, read_at(way, _LENGTH_AND_SIZE[container])[0])
                items = items_of(way, container, length)[1:-1]
                weight = context.weight * (length - 2) / max(len(items), 1)
                sampled = context._replace(weight=weight)
                for part in items:
                    self._reach(part, tally, False, sampled)
            yield from self._drain()
            if self._wants_all:
                with contextlib.suppress(*MOVED_ON):
                    for part in items_of(way, container, length, MAX_WHOLE):
                        self._reach(part, tally, False, context)
                yield from self._drain()

    def add_up(self) -> Iterator[None]:
        for sizer in self.sizers:
            yield from sizer.add_up()
        for tally in reversed(self.tallies):
            tally.fold_into_parent()
            yield None

    def _drain(self) -> Iterator[None]:
        while self._queue:
            take = self._queue.pop if len(self._queue) > LONG_QUEUE else self._queue.popleft
            with contextlib.suppress(*MOVED_ON):
                self._expand(*take())
            yield None

    def _class_of(self, kind: type) -> tuple[ClassInfo, Measure | None]:
        known = self._classes.get(id(kind))
        if known is None:
            info = ClassInfo(kind)
            measure = next(filter(None, (sizer.measure_for(info) for sizer in self.sizers)), None)
            if measure is None and info.lineage & _OPAQUE:
                measure = _ignore
            known = self._classes[id(kind)] = info, measure
        return known

    def _reach(
        self, part: Referent, parent: Tally | None, named: bool, context: _Inherited
    ) -> None:
        kind, weight = part.kind, context.weight
        size = _SIZES.get(id(kind))
        if kind is int:
            size = 32 if (part.extent or 0) > 8 else 0  # small ones are shared
        if size is not None:
            if parent:
                parent.bytes += size * weight
            return
        if part.identity in self._seen or part.extent == 0 or not self._is_data(part):
            return
        if parent and (self._budget <= self._reserve or context.hops > MAX_HOPS):
            self.complete = False
            return
        if part.identity:
            self._seen.add(part.identity)
        info, measure = self._class_of(kind)
        text_size = part.extent if id(kind) in _TEXTS else None
        tally = parent
        named = named and part.label is not None and len(self.tallies) < self._most_tallies
        if tally is None or (named and (text_size is None or text_size > 4096)):
            label = part.label or ""
            tally = Tally(parent, label, info.name, context.owner, context.root, part.way)
            self.tallies.append(tally)
            self._rename(tally, info, context)
        if self._on_spot:
            path = context.path + (part.label or "") if tally is parent else tally.path
            context = context._replace(path=path)
            is_wanted = self._on_spot(Spot(part.way, info, tally, weight, path))
            self._wants_all |= is_wanted and not context.in_model
        if text_size is not None:
            tally.bytes += text_size * weight
        elif measure:
            with contextlib.suppress(*MOVED_ON):
                measure(Leaf(part.way, info, tally, weight, context.role, named))
        else:
            self._budget -= 1 + context.hops // MAX_DEPTH
            self._queue.append((part, tally, named, context))

    def _is_data(self, part: Referent) -> bool:
        if not issubclass(part.kind, type):
            return not issubclass(part.kind, types.ModuleType)
        try:
            return is_users_class(read_at(part.way, _AS_CLASS))
        except MOVED_ON:
            return False

    def _rename(self, tally: Tally, info: ClassInfo, context: _Inherited) -> None:
        """Rename an object if the path that led to it is not one that the user would know."""
        is_hidden_model = context.is_hidden and info.is_users and info.lineage & _MODELS
        if is_hidden_model and tally.root.is_users and not context.in_model:
            self._rename_once(tally, MODEL if MODEL not in self._names_given else info.name)
        is_self = tally.parent is None and tally.label == "self"
        is_stray = not tally.root.is_users and not info.is_plain and info.is_users
        if is_self or is_stray:
            self._rename_once(tally, info.name)

    def _rename_once(self, tally: Tally, name: str) -> None:
        if name not in self._names_given:
            self._names_given.add(name)
            tally.rename(name)

    def _expand(self, part: Referent, tally: Tally, named: bool, context: _Inherited) -> None:
        info = self._class_of(part.kind)[0]
        root, _, weight, role, in_model, hops, is_hidden, path = context
        if info.lineage & _OPTIMIZERS:
            role = "optimizer"
        elif in_model and info.lineage & SHARDED_CLASSES:
            role = "parameters"
        elif info.lineage & _MODELS and not in_model:
            in_model = True
            tally.models += weight
        # Not object.__sizeof__, which reads a length that generators and frames do not have.
        length, own_size = 0, info.basic_size
        if info.container:
            length, own_size = read_at(part.way, _LENGTH_AND_SIZE[info.container])
        tally.bytes += (own_size + 16) * weight
        names_parts = named and tally.depth < MAX_DEPTH
        is_hidden = is_hidden and not info.is_users
        inner = _Inherited(root, info.classes, weight, role, in_model, hops + 1, is_hidden, path)
        may_hide = names_parts and not (in_model or info.is_users or info.is_plain)
        hidden = inner._replace(is_hidden=True) if may_hide else inner
        for attribute in attributes_of(part.way, info):
            is_private = may_hide and str(attribute.label).startswith("._")
            self._reach(attribute, tally, names_parts, hidden if is_private else inner)
        if info.container is None:
            return
        if named:
            # The list that stands for a cache has its keys too, and one for a queue has gaps.
            tally.items, tally.capacity = length if part.identity else part.extent, part.capacity
            if info.container is deque:
                tally.capacity = read(field(deque, "maxlen", part.way)) or part.capacity
        items = items_of(part.way, info.container, length)
        inner = inner._replace(owner=tally.owner)
        if length > SAMPLE and len(items) > 2:
            tally.estimated = True
            items = [items[0], items[-1]]
            self._sampled.append((part.way, info.container, length, tally, inner))
        for each in items:
            self._reach(each, tally, names_parts and length <= MAX_NAMED_ITEMS, inner)
