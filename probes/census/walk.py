"""Walk forward from the job's variables, giving each object to the first name that reaches it.

`gc.get_objects` and `gc.get_referrers` are never used: they stop the job for as long as its heap
is large, and expose objects that other threads are still building.
"""

from __future__ import annotations

import contextlib
import types
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from ..frames import imported
from .autograd import Heads
from .leaves import Leaves, Measure
from .shapes import SAMPLE, Bounded, Shape, attributes_of, class_namespace, is_users_class, items_of
from .tally import Root, Tally
from .torch_tensors import TorchTensors

MAX_DEPTH = 12
MAX_NAMED_ITEMS = 24
MAX_TALLIES = 9000
_SIZES = {id(float): 24, id(complex): 32, id(bool): 0, id(type(None)): 0, id(types.CodeType): 0}
_TEXTS = {id(str), id(bytes), id(bytearray)}
_OPTIMIZERS = {"torch.Optimizer", "keras.BaseOptimizer", "keras._BaseOptimizer"}
_MODELS = {"torch.Module", "keras.Model", "tf_keras.Model"}

# The queue holds the arguments of `_expand` in a row. As tuples they would be so many new objects
# that they set off a full garbage collection, which stops a large job for a second.
_VISIT_FIELDS = 6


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
        self._queue: deque[Any] = deque()
        self._sampled: deque[tuple[list[Any], Tally, float, str, bool]] = deque()

    def visit(self, root: Root, variables: Iterable[tuple[str, Any]]) -> Iterator[None]:
        """Yields after each object, so that the caller can let the job run."""
        # One vast structure must not leave the later roots unseen.
        self._reserve = self._budget // 3
        self._most_tallies = MAX_TALLIES - (MAX_TALLIES - len(self.tallies)) // 3
        for name, value in variables:
            if type(name) is str and not name.startswith("__"):
                self._reach(value, None, name, [], root, 1.0, "others", False)
        value = variables = ()
        yield from self._drain()

    def finish(self) -> Iterator[None]:
        """Sampled items come last, so that what they share is already counted, once."""
        self._reserve = 0
        while self._sampled and self._budget > 0:
            items, tally, weight, role, in_model = self._sampled.popleft()
            while items:
                self._reach(items.pop(), tally, None, [], tally.root, weight, role, in_model)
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
            # Another thread may have changed it meanwhile, or it may be only half built.
            with contextlib.suppress(RuntimeError, TypeError, ValueError, AttributeError):
                self._expand(*[self._queue.popleft() for _ in range(_VISIT_FIELDS)])
            yield None

    def _shape_of(self, kind: type) -> tuple[Shape, Measure | None]:
        known = self._shapes.get(id(kind))
        if known is None:
            shape = Shape(kind)
            known = self._shapes[id(kind)] = shape, self.leaves.measure_for(shape)
        return known

    def _reach(
        self,
        thing: Any,
        parent: Tally | None,
        label: str | None,
        owner: list[str],
        root: Root,
        weight: float,
        role: str,
        in_model: bool,
    ) -> None:
        kind: Any = type(thing)
        size = _SIZES.get(id(kind))
        if kind is int:
            size = 0 if -6 < thing < 257 else 32
        if size is not None:
            if parent:
                parent.bytes += size * weight
            return
        if id(thing) in self._seen:
            return
        shape, measure = self._shape_of(kind)
        if shape.container and not shape.container.__len__(thing) and not shape.slots:
            if shape.is_plain or shape.name == "OrderedDict":
                return
        elif issubclass(kind, types.ModuleType) or (
            issubclass(kind, type) and not is_users_class(thing)
        ):
            return
        if self._budget <= self._reserve and parent:
            self.complete = False
            return
        self._seen.add(id(thing))
        text_size = kind.__sizeof__(thing) if id(kind) in _TEXTS else None
        tally = parent
        named = label is not None and len(self.tallies) < self._most_tallies
        if tally is None or (named and (text_size is None or text_size > 4096)):
            tally = Tally(parent, label or "", shape.name, owner, root)
            self.tallies.append(tally)
            self._name_by_class(tally, shape)
        if text_size is not None:
            tally.bytes += text_size * weight
        elif measure or "torch.Tensor" in shape.lineage:
            # Measured at once, so that the walk never holds a tensor across a pause.
            with contextlib.suppress(RuntimeError, TypeError, ValueError, AttributeError, KeyError):
                if measure:
                    measure(thing, tally, weight, role)
                else:
                    role = "parameters" if "torch.Parameter" in shape.lineage else role
                    self.tensors.glance(thing, tally, weight, role, named)
        else:
            self._budget -= 1
            self._queue.extend((thing, tally, named, weight, role, in_model))

    def _name_by_class(self, tally: Tally, shape: Shape) -> None:
        is_self = tally.parent is None and tally.label == "self"
        is_stray = not tally.root.is_users and not shape.is_plain and shape.is_users
        if (is_self or is_stray) and shape.name not in self._classes_named:
            self._classes_named.add(shape.name)
            tally.name_by_class()

    def _expand(
        self, thing: Any, tally: Tally, named: bool, weight: float, role: str, in_model: bool
    ) -> None:
        shape = self._shape_of(type(thing))[0]
        if shape.lineage & _OPTIMIZERS:
            role = "optimizer"
        elif shape.lineage & _MODELS and not in_model:
            in_model = True
            tally.models += weight
        is_class = issubclass(shape.kind, type)
        # Not object.__sizeof__, which reads a length that generators and frames do not have.
        own_size = shape.container.__sizeof__(thing) if shape.container else shape.basic_size
        tally.bytes += (own_size + 16) * weight
        names_parts, root = named and tally.depth < MAX_DEPTH, tally.root
        if is_class:
            parts = [(f".{name}", value) for name, value in class_namespace(thing).items()]
        else:
            parts = attributes_of(thing, shape)
        for label, value in parts:
            name = label if names_parts else None
            self._reach(value, tally, name, shape.classes, root, weight, role, in_model)
        if shape.container is None:
            return
        length, items = items_of(thing, shape.container)
        if named:
            tally.items = length
            if shape.container is deque:
                tally.capacity = deque.__dict__["maxlen"].__get__(thing)
            elif shape.kind is Bounded:
                tally.items, tally.capacity = thing.entries, thing.capacity
        if length > SAMPLE and len(items) > 2:
            tally.estimated = True
            rest = [value for _, value in items[1:-1]]
            self._sampled.append((rest, tally, weight * (length - 2) / len(rest), role, in_model))
            items = [items[0], items[-1]]
        names_items = names_parts and length <= MAX_NAMED_ITEMS
        for key, value in items:
            name = key if names_items else None
            self._reach(value, tally, name, tally.owner, root, weight, role, in_model)
