"""Measure tensors, arrays, tapes and graphs, from their metadata alone."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ..core.atomic import IT, Query, ask, choose, constant, read, read_at, together, type_key
from ..core.frames import imported
from ..frameworks.tensorflow.internals import OPS
from ..frameworks.torch.tensor_sizes import Sighting
from .classes import Shape, name_of
from .referents import field
from .tally import Tally

# Measures a thing into a tally, with a weight and a role.
Measure = Callable[[Query, Shape, Tally, float, str], None]
_TENSOR_OVERHEAD = 400  # the Python object and its C++ parts, roughly
# Large, and with nothing of the user's inside.
_OPAQUE = {
    *("tensorflow.Operation", "tensorflow.SymbolicTensor", "tensorflow.PolymorphicFunction"),
    *("tensorflow.GenericFunction", "tensorflow.ConcreteFunction", "tensorflow.DType"),
    *("tensorflow.TensorShape", "tensorflow.TypeSpec", "torch.OpOverloadPacket"),
    *("torch.OpOverload", "torch.Node", "logging.Manager"),
}


class Leaves:
    def __init__(self) -> None:
        self.by_device: dict[str, dict[str, float]] = {}
        self._buffers: set[int] = set()
        self._numpy = imported("numpy")
        if self._numpy:
            base, *facts = (
                field(self._numpy.ndarray, name, IT)
                for name in ("base", "nbytes", "shape", "dtype")
            )
            self._array_facts = together(ask(id, IT), ask(type, base), *facts)

    def measure_for(self, shape: Shape) -> Measure | None:
        lineage = shape.lineage
        if self._numpy and issubclass(shape.kind, self._numpy.ndarray):
            return self._array
        for name, measure in (
            ("tensorflow._EagerTensorBase", self._eager),
            ("tensorflow.BaseResourceVariable", self._variable),
            ("tensorflow.GradientTape", self._tape),
            ("tensorflow.Graph", self._graph),
            ("PIL.Image", self._image),
        ):
            if name in lineage:
                return measure
        return (lambda *_: None) if lineage & _OPAQUE else None

    def _is_new(self, buffer: int) -> bool:
        known = buffer in self._buffers
        self._buffers.add(buffer)
        return not known

    def _add(self, tally: Tally, weight: float, role: str, tensor: tuple[Any, ...]) -> None:
        size, _, _, device = tensor
        tally.tensors += weight
        tally.bytes += (size + _TENSOR_OVERHEAD) * weight
        tally.tensor_bytes += size * weight
        if device != "cpu":
            tally.gpu_bytes += size * weight
        if tally.largest is None or size > tally.largest[0]:
            tally.largest = tensor
        roles = self.by_device.setdefault(device, {})
        roles[role] = roles.get(role, 0) + size * weight

    def add_torch_tensor(self, seen: Sighting) -> None:
        tally, weight = seen.tally, seen.weight
        if seen.size > 2 * seen.shown:
            tally.viewed_bytes += (seen.size - seen.shown) * weight
        if seen.has_graph:
            tally.graph_tensors += weight
        role = "activations" if seen.has_graph else seen.role
        self._add(tally, weight, role, (seen.size, seen.shape, seen.dtype, seen.device))

    def _array(self, way: Query, shape: Shape, tally: Tally, weight: float, role: str) -> None:
        plain = self._numpy.ndarray
        tally.bytes += 112 * weight
        identity, base, size, dims, dtype = read_at(way, self._array_facts)
        while issubclass(base, plain):
            way = field(plain, "base", way)
            identity, base, size, dims, dtype = read_at(way, self._array_facts)
        # A mapped file is not the job's memory.
        if name_of(base) != "mmap" and self._is_new(identity):
            tally.bytes += size * weight
            if tally.largest is None or size > tally.largest[0]:
                tally.largest = (size, list(dims), dtype.name, "cpu")

    def _tensorflow(self, shape: Any, dtype: Any, device: str) -> tuple[Any, ...]:
        label = device.rpartition("device:")[2] if "GPU" in device else "cpu"
        size = math.prod(shape) * dtype.size if dtype.is_numeric or dtype.is_bool else 0
        return size, list(shape), dtype.name, label

    def _eager(self, way: Query, shape: Shape, tally: Tally, weight: float, role: str) -> None:
        eager = imported(OPS).EagerTensor
        questions = eager._shape_tuple, eager._datatype_enum, eager.device.__get__
        dims, number, device = read_at(way, together(*(ask(q, IT) for q in questions)))
        dtype = imported("tensorflow.python.framework.dtypes").as_dtype(number)
        self._add(tally, weight, role, self._tensorflow(dims, dtype, device))

    def _variable(self, way: Query, shape: Shape, tally: Tally, weight: float, role: str) -> None:
        dims, dtype, trainable, handle = _fields(way, shape, "_shape _dtype _trainable _handle")
        facts = together(dims, dtype, trainable, ask(getattr, handle, "device"))
        known, kind, is_trained, device = read(facts)
        tensor = self._tensorflow([size or 0 for size in known._dims or ()], kind, device)
        self._add(tally, weight, "parameters" if is_trained else role, tensor)

    def _tape(self, way: Query, shape: Shape, tally: Tally, weight: float, role: str) -> None:
        (record,) = _fields(way, shape, "_tape")
        if read(ask(type, record)).__name__ == "Tape":
            tally.tapes += weight

    def _graph(self, way: Query, shape: Shape, tally: Tally, weight: float, role: str) -> None:
        # A graph has no dict: its built-in base class keeps its fields.
        is_function = ask(getattr, IT, "_building_function")
        size = choose(is_function, {False: ask(getattr, IT, "version")}, constant(0))
        tally.graph_ops += weight * read_at(way, choose(type_key(IT), {id(shape.kind): size}))

    def _image(self, way: Query, shape: Shape, tally: Tally, weight: float, role: str) -> None:
        pixels, older_pixels, mode, size = _fields(way, shape, "_im im _mode _size")
        *kinds, mode_name, dims = read(
            together(ask(type, pixels), ask(type, older_pixels), mode, size)
        )
        if any(kind is not type(None) for kind in kinds):
            depth = 1 if mode_name in ("1", "L", "P") else 4
            tally.bytes += math.prod(dims) * depth * weight


def _fields(way: Query, shape: Shape, names: str) -> list[Query]:
    space = ask(shape.attributes.__get__, way)  # type: ignore[union-attr]
    return [ask(dict.get, space, name) for name in names.split()]
