"""Measure tensors, arrays and images, from their metadata alone."""

from __future__ import annotations

import _socket
import io
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..core.atomic import IT, Query, ask, read, read_at, together
from ..core.frames import imported
from .classes import ClassInfo, name_of
from .referents import Referent, field
from .tally import Array, Root, Tally

_TENSOR_OVERHEAD = 400  # the Python object and its C++ parts, roughly


class Leaf(NamedTuple):
    """An object that is measured, rather than walked into."""

    way: Query
    info: ClassInfo
    tally: Tally
    weight: float  # a sampled item stands for many
    role: str
    is_named: bool

    def fields(self, *names: str) -> list[Query]:
        space = ask(self.info.attributes.__get__, self.way)  # type: ignore[union-attr]
        return [ask(dict.get, space, name) for name in names]


Measure = Callable[[Leaf], None]


class Sizer:
    """Measures one framework's objects during one memory scan."""

    problem: str | None = None  # why it cannot, as a notice for the user

    def __init__(self, by_device: dict[str, dict[str, float]], memo: dict[Any, Any]) -> None:
        """Add tensors' bytes to `by_device`, by device and then by role.

        `memo` is this sizer's own, and is kept from one scan to the next.
        """
        self._by_device, self.memo = by_device, memo

    def measure_for(self, info: ClassInfo) -> Measure | None:
        raise NotImplementedError

    def roots(self) -> Iterator[tuple[Root, list[Referent]]]:
        """Yield further places to scan, where the framework itself keeps objects for the job."""
        yield from ()

    def second_pass(self) -> Iterator[None] | None:
        """Return any work that is safe only in the job's own thread, between steps."""
        return None

    def add_up(self) -> Iterator[None]:
        """Add to the totals whatever had to wait for `second_pass`."""
        yield from ()

    def add_tensor(self, tally: Tally, weight: float, role: str, tensor: Array) -> None:
        tally.tensors += weight
        tally.bytes += (tensor.size + _TENSOR_OVERHEAD) * weight
        tally.tensor_bytes += tensor.size * weight
        if tensor.device != "cpu":
            tally.gpu_bytes += tensor.size * weight
        tally.note_array(tensor)
        roles = self._by_device.setdefault(tensor.device, {})
        roles[role] = roles.get(role, 0) + tensor.size * weight


class ArraySizer(Sizer):
    """Measures NumPy's arrays and Pillow's images."""

    def __init__(self) -> None:
        self._buffers: set[int] = set()
        self._numpy = imported("numpy")
        if self._numpy:
            names = "base", "nbytes", "shape", "dtype"
            base, *facts = (field(self._numpy.ndarray, name, IT) for name in names)
            self._array_facts = together(ask(id, IT), ask(type, base), *facts)

    def measure_for(self, info: ClassInfo) -> Measure | None:
        if self._numpy and issubclass(info.kind, self._numpy.ndarray):
            return self._array
        return self._image if "PIL.Image" in info.lineage else None

    def _array(self, leaf: Leaf) -> None:
        plain, way = self._numpy.ndarray, leaf.way
        leaf.tally.bytes += 112 * leaf.weight
        identity, base, size, dims, dtype = read_at(way, self._array_facts)
        while issubclass(base, plain):
            way = field(plain, "base", way)
            identity, base, size, dims, dtype = read_at(way, self._array_facts)
        # A mapped file is not the job's memory.
        if name_of(base) != "mmap" and identity not in self._buffers:
            self._buffers.add(identity)
            leaf.tally.bytes += size * leaf.weight
            # Checked here too, since a dtype's name is slow to work out.
            if leaf.tally.largest is None or size > leaf.tally.largest.size:
                leaf.tally.largest = Array(size, list(dims), dtype.name, "cpu")

    def _image(self, leaf: Leaf) -> None:
        *parts, mode, dims = leaf.fields("fp", "_im", "im", "_mode", "_size")
        file, *kinds, mode, dims = read(together(*(ask(type, part) for part in parts), mode, dims))
        if file is io.BufferedReader:  # kept open until the pixels are first read
            leaf.tally.handles += leaf.weight
        if any(kind is not type(None) for kind in kinds):
            depth = 1 if mode in ("1", "L", "P") else 4
            leaf.tally.bytes += math.prod(dims) * depth * leaf.weight


class HandleSizer(Sizer):
    """Counts open files and sockets."""

    def __init__(self) -> None:
        pass

    def measure_for(self, info: ClassInfo) -> Measure | None:
        if issubclass(info.kind, io.FileIO):
            return self._file
        return self._socket if issubclass(info.kind, _socket.socket) else None

    def _file(self, leaf: Leaf) -> None:
        if not read(field(io.FileIO, "closed", leaf.way)):
            leaf.tally.handles += leaf.weight

    def _socket(self, leaf: Leaf) -> None:
        if read(ask(_socket.socket.fileno, leaf.way)) >= 0:
            leaf.tally.handles += leaf.weight
