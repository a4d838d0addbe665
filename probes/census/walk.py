"""Walk forward from the job's variables, giving each object to the first name that reaches it.

`gc.get_objects` and `gc.get_referrers` are never used: they stop the job for as long as its heap
is large, and expose objects that other threads are still building.
The walk keeps the way to each object, never the object, so the job may change under it.
"""

from __future__ import annotations

import contextlib
import types
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..core.atomic import IT, MOVED_ON, Query, ask, item, read, read_at, together
from ..core.frames import imported
from ..frameworks.torch.histories import Heads
from ..frameworks.torch.tensor_sizes import Sighting, TorchTensors
from .classes import Shape, is_users_class
from .referents import SAMPLE, TEXTS, Part, attributes_of, field, items_of
from .sizes import Leaves, Measure
from .tally import Root, Tally

MAX_DEPTH = 12
# Each read follows its way from the start, on the C stack.
MAX_HOPS = 400
# Beyond this, the walk goes depth first. So many more objects of ours would set off a full garbage
# collection, which stops a large job for a second.
LONG_QUEUE = 1000
MAX_NAMED_ITEMS = 24
MAX_TALLIES = 9000
_SIZES = {id(float): 24, id(complex): 32, id(bool): 0, id(type(None)): 0, id(types.CodeType): 0}
_TEXTS = set(map(id, TEXTS))
_OPTIMIZERS = {"torch.Optimizer", "keras.BaseOptimizer", "keras._BaseOptimizer"}
_MODELS = {"torch.Module", "keras.Model", "tf_keras.Model"}
_AS_CLASS = item(field(type, "__mro__", IT), 0)
_LENGTH_AND_SIZE = {
    kind: together(ask(kind.__len__, IT), ask(kind.__sizeof__, IT))
    for kind in (dict, list, tuple, deque, set, frozenset)
}


class _Context(NamedTuple):
    """What an object inherits from those that it was reached through."""

    root: Root
    owner: list[str]
    weight: float = 1.0  # a sampled item stands for many
    role: str = "others"
    in_model: bool = False
    hops: int = 0


class Walk:
    def __init__(self, earlier: Heads, budget: int, namespaces: set[int]) -> None:
        self.tallies: list[Tally] = []
        self.leaves = Leaves()
        self.tensors = TorchTensors(imported("torch"), earlier)
        self.complete = True
        self._budget, self._reserve, self._most_tallies = budget, 0, MAX_TALLIES
        self._classes_named: set[str] = set()
        self._shapes: dict[int, tuple[Shape, Measure | None]] = {}
        self._seen = namespaces.copy()
        self._queue: deque[tuple[Part, Tally, bool, _Context]] = deque()
        self._sampled: deque[tuple[Query, Any, int, Tally, _Context]] = deque()

    def visit(self, root: Root, variables: list[Part]) -> Iterator[None]:
        """Yields after each object, so that the caller can let the job run."""
        # One vast structure must not leave the later roots unseen.
        self._reserve = self._budget // 3
        self._most_tallies = MAX_TALLIES - (MAX_TALLIES - len(self.tallies)) // 3
        for part in variables:
            self._reach(part, None, True, _Context(root, []))
        yield from self._drain()

    def finish(self) -> Iterator[None]:
        """Sampled items come last, so that what they share is already counted, once."""
        self._reserve = 0
        while self._sampled and self._budget > 0:
            way, container, length, tally, context = self._sampled.popleft()
            with contextlib.suppress(*MOVED_ON):
                length = min(length, read_at(way, _LENGTH_AND_SIZE[container])[0])
                items = items_of(way, container, length)[1:-1]
                context = context._replace(
                    weight=context.weight * (length - 2) / max(len(items), 1)
                )
                for part in items:
                    self._reach(part, tally, False, context)
            yield from self._drain()

    def add_up(self) -> Iterator[None]:
        for seen in self.tensors.sightings:
            self.leaves.add_torch_tensor(seen)
            if seen.is_named and seen.has_graph:
                seen.tally.graph_nodes += self.tensors.histories.nodes(
                    seen.tally.scope, seen.tally.path
                )
            yield None
        for tally in reversed(self.tallies):
            tally.fold_into_parent()
            yield None

    def _drain(self) -> Iterator[None]:
        while self._queue:
            take = self._queue.pop if len(self._queue) > LONG_QUEUE else self._queue.popleft
            with contextlib.suppress(*MOVED_ON):
                self._expand(*take())
            yield None

    def _shape_of(self, kind: type) -> tuple[Shape, Measure | None]:
        known = self._shapes.get(id(kind))
        if known is None:
            shape = Shape(kind)
            known = self._shapes[id(kind)] = shape, self.leaves.measure_for(shape)
        return known

    def _reach(self, part: Part, parent: Tally | None, named: bool, context: _Context) -> None:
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
        shape, measure = self._shape_of(kind)
        text_size = part.extent if id(kind) in _TEXTS else None
        tally = parent
        named = named and part.label is not None and len(self.tallies) < self._most_tallies
        if tally is None or (named and (text_size is None or text_size > 4096)):
            label = part.label or ""
            tally = Tally(parent, label, shape.name, context.owner, context.root, part.way)
            self.tallies.append(tally)
            self._name_by_class(tally, shape)
        if text_size is not None:
            tally.bytes += text_size * weight
        elif measure:
            with contextlib.suppress(*MOVED_ON):
                measure(part.way, shape, tally, weight, context.role)
        elif shape.is_plain_tensor:
            role = "parameters" if "torch.Parameter" in shape.lineage else context.role
            seen = Sighting(part.way, kind, tally, weight, role)
            seen.is_named = named
            with contextlib.suppress(*MOVED_ON):
                self.tensors.glance(seen)
        else:
            self._budget -= 1 + context.hops // MAX_DEPTH
            self._queue.append((part, tally, named, context))

    def _is_data(self, part: Part) -> bool:
        if not issubclass(part.kind, type):
            return not issubclass(part.kind, types.ModuleType)
        try:
            return is_users_class(read_at(part.way, _AS_CLASS))
        except MOVED_ON:
            return False

    def _name_by_class(self, tally: Tally, shape: Shape) -> None:
        is_self = tally.parent is None and tally.label == "self"
        is_stray = not tally.root.is_users and not shape.is_plain and shape.is_users
        if (is_self or is_stray) and shape.name not in self._classes_named:
            self._classes_named.add(shape.name)
            tally.name_by_class()

    def _expand(self, part: Part, tally: Tally, named: bool, context: _Context) -> None:
        shape = self._shape_of(part.kind)[0]
        root, _, weight, role, in_model, hops = context
        if shape.lineage & _OPTIMIZERS:
            role = "optimizer"
        elif shape.lineage & _MODELS and not in_model:
            in_model = True
            tally.models += weight
        # Not object.__sizeof__, which reads a length that generators and frames do not have.
        length, own_size = 0, shape.basic_size
        if shape.container:
            length, own_size = read_at(part.way, _LENGTH_AND_SIZE[shape.container])
        tally.bytes += (own_size + 16) * weight
        names_parts = named and tally.depth < MAX_DEPTH
        inner = _Context(root, shape.classes, weight, role, in_model, hops + 1)
        for attribute in attributes_of(part.way, shape):
            self._reach(attribute, tally, names_parts, inner)
        if shape.container is None:
            return
        if named:
            tally.items, tally.capacity = part.extent if part.capacity else length, part.capacity
            if shape.container is deque:
                tally.capacity = read(field(deque, "maxlen", part.way))
        items, inner = (
            items_of(part.way, shape.container, length),
            inner._replace(owner=tally.owner),
        )
        if length > SAMPLE and len(items) > 2:
            tally.estimated = True
            items = [items[0], items[-1]]
            self._sampled.append((part.way, shape.container, length, tally, inner))
        for each in items:
            self._reach(each, tally, names_parts and length <= MAX_NAMED_ITEMS, inner)
