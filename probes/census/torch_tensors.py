"""Measure PyTorch tensors, in two passes.

The probe's thread gets the GIL just when the job lets go of it, which PyTorch does in the middle
of changing a tensor. Following a pointer in that tensor (its sizes, storage, `grad_fn` or `grad`)
can then crash the job. So the walk reads plain fields only. The rest is read later, by the job's
own thread between two steps, while none of its other threads is at work.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import Any

from .autograd import Heads, Histories
from .roots import resolve
from .tally import Tally

MAX_INSPECTED = 6000
MAX_HISTORIES = 100


class Sighting:
    def __init__(self, tensor: Any, tally: Tally, weight: float, role: str) -> None:
        self.reference, self.tally, self.weight, self.role = (
            weakref.ref(tensor),
            tally,
            weight,
            role,
        )
        self.size = self.shown = 0
        self.shape: list[int] | None = None
        self.dtype = self.device = ""
        self.has_graph = self.is_named = False


class TorchTensors:
    def __init__(self, torch: Any, earlier: Heads) -> None:
        self.sightings: list[Sighting] = []
        self.histories = Histories(earlier)
        self._torch = torch

    def missing_part(self) -> str | None:
        names = ("_TensorBase", "DisableTorchFunction") if self._torch else ()
        return next((name for name in names if not hasattr(self._torch._C, name)), None)

    def _read(self, name: str, tensor: Any) -> Any:
        return getattr(self._torch._C._TensorBase, name).__get__(tensor)

    def glance(self, tensor: Any, tally: Tally, weight: float, role: str, named: bool) -> None:
        plain, read = self._torch._C._TensorBase, self._read
        # Subclasses and modes would otherwise run their own code for each of these reads.
        with self._torch._C.DisableTorchFunction():
            if read("is_meta", tensor) or read("is_sparse", tensor) or read("is_nested", tensor):
                return
            seen = Sighting(tensor, tally, weight, role)
            seen.size = seen.shown = plain.numel(tensor) * plain.element_size(tensor)
            seen.dtype = str(read("dtype", tensor)).removeprefix("torch.")
            seen.device, seen.is_named = str(read("device", tensor)), named
            # Asking a view whether it is a leaf takes a lock, and may rebuild its grad_fn.
            seen.has_graph = not plain._is_view(tensor) and not read("is_leaf", tensor)
        self.sightings.append(seen)

    def inspect(self) -> Iterator[None]:
        """The second pass. It yields between tensors and between nodes, holding no tensor."""
        storages: set[int] = set()
        # Samples stand for many, so they matter the most.
        for seen in sorted(self.sightings, key=lambda each: each.weight == 1)[:MAX_INSPECTED]:
            yield None
            try:
                head = self._inspect(seen, storages)
            except (RuntimeError, TypeError):
                continue
            if head is not None and len(self.histories.heads) < MAX_HISTORIES:
                yield from self.histories.count((seen.tally.scope, seen.tally.path), head)
            head = None

    def _inspect(self, seen: Sighting, storages: set[int]) -> Any:
        tensor, read = seen.reference(), self._read
        if tensor is None and seen.is_named and seen.has_graph:
            # A running total is a new tensor at every step, under the same name.
            tensor = resolve(seen.tally.root, seen.tally.labels())
        if not issubclass(type(tensor), self._torch.Tensor):
            return None
        plain = self._torch._C._TensorBase
        with self._torch._C.DisableTorchFunction():
            if hasattr(plain, "_fix_weakref"):
                plain._fix_weakref(tensor)
            storage, base = plain.untyped_storage(tensor), read("_base", tensor)
            seen.size = 0 if storage._cdata in storages else storage.nbytes()
            storages.add(storage._cdata)
            seen.shape = list(read("shape", tensor))
            node = read("grad_fn", tensor if base is None else base)
        seen.has_graph = node is not None
        return node if seen.is_named else None
