"""Measure PyTorch tensors, in two passes.

The probe's thread gets the GIL just when the job lets go of it, which PyTorch does in the middle
of changing a tensor. Following a pointer in that tensor (its sizes, storage, `grad_fn` or `grad`)
can then crash the job. So the walk reads plain fields only. The rest is read later, by the job's
own thread between two steps, while none of its other threads is at work.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Iterator
from typing import Any

from ...census.tally import Tally
from ...core.atomic import (
    IT,
    MOVED_ON,
    Query,
    ask,
    bound,
    choose,
    constant,
    let,
    read_at,
    together,
    type_key,
)
from .histories import Heads, Histories

MAX_INSPECTED = 6000
MAX_HISTORIES = 100
_STORAGE = bound("storage")


class Sighting:
    def __init__(self, way: Query, kind: type, tally: Tally, weight: float, role: str) -> None:
        self.way, self.kind, self.tally, self.weight, self.role = way, kind, tally, weight, role
        self.size = self.shown = 0
        self.shape: list[int] | None = None
        self.dtype = self.device = ""
        self.has_graph = self.is_named = False


class _Questions:
    """They go to the built-in base class, past anything that a subclass overrides."""

    def __init__(self, plain: Any) -> None:
        def get(name: str, tensor: Query = IT) -> Query:
            return ask(getattr(plain, name).__get__, tensor)

        is_view = ask(plain._is_view, IT)
        self.plain_fields = together(
            ask(any, together(get("is_meta"), get("is_sparse"), get("is_nested"))),
            ask(plain.numel, IT),
            ask(plain.element_size, IT),
            get("dtype"),
            get("device"),
            # Asking a view whether it is a leaf takes a lock, and may rebuild its grad_fn.
            choose(is_view, {False: get("is_leaf")}, constant(True)),
        )
        storage = together(
            ask(getattr, _STORAGE, "_cdata"), ask(operator.methodcaller("nbytes"), _STORAGE)
        )
        self.pointers = together(
            let("storage", ask(plain.untyped_storage, IT), storage),
            get("shape"),
            get("grad_fn", choose(is_view, {True: get("_base")}, IT)),
        )


class TorchTensors:
    def __init__(self, torch: Any, earlier: Heads) -> None:
        self.sightings: list[Sighting] = []
        self.histories = Histories(earlier)
        self._torch = torch

    def missing_part(self) -> str | None:
        names = ("_TensorBase", "DisableTorchFunction") if self._torch else ()
        return next((name for name in names if not hasattr(self._torch._C, name)), None)

    @functools.cached_property
    def _questions(self) -> _Questions:
        return _Questions(self._torch._C._TensorBase)

    def _read(self, seen: Sighting, question: Query) -> Any:
        """Raises TypeError if something of another class has taken the tensor's place."""
        checked = choose(type_key(IT), {id(seen.kind): question})
        # Subclasses and modes would otherwise run their own code for each of these reads.
        with self._torch._C.DisableTorchFunction():
            return list(read_at(seen.way, checked))

    def glance(self, seen: Sighting) -> None:
        is_odd, count, width, dtype, device, is_leaf = self._read(
            seen, self._questions.plain_fields
        )
        if not is_odd:
            seen.size = seen.shown = count * width
            seen.dtype, seen.device = str(dtype).removeprefix("torch."), str(device)
            seen.has_graph = not is_leaf
            self.sightings.append(seen)

    def inspect(self) -> Iterator[None]:
        """The second pass. It yields between tensors, holding nothing of the job's."""
        storages: set[int] = set()
        # Samples stand for many, so they matter the most.
        for seen in sorted(self.sightings, key=lambda each: each.weight == 1)[:MAX_INSPECTED]:
            yield None
            with contextlib.suppress(*MOVED_ON):
                self._inspect(seen, storages)

    def _inspect(self, seen: Sighting, storages: set[int]) -> None:
        (storage, size), shape, node = self._read(seen, self._questions.pointers)
        seen.size, seen.shape = 0 if storage in storages else size, list(shape)
        storages.add(storage)
        seen.has_graph = node is not None
        if seen.has_graph and seen.is_named and len(self.histories.heads) < MAX_HISTORIES:
            self.histories.count((seen.tally.scope, seen.tally.path), node)
