"""Measure tensors, arrays, tapes and graphs, from their metadata alone."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ..frames import imported
from .shapes import Shape
from .tally import Tally
from .torch_tensors import Sighting

# Measures a thing into a tally, with a weight and a role.
Measure = Callable[[Any, Tally, float, str], None]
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

    def measure_for(self, shape: Shape) -> Measure | None:
        lineage = shape.lineage
        if self._numpy and issubclass(shape.kind, self._numpy.ndarray):
            return self._array
        for name, measure in (
            ("tensorflow._EagerTensorBase", self._eager_tensor),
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

    def _array(self, array: Any, tally: Tally, weight: float, role: str) -> None:
        plain = self._numpy.ndarray
        tally.bytes += 112 * weight
        base = plain.base.__get__(array)
        while issubclass(type(base), plain):
            array, base = base, plain.base.__get__(base)
        # A mapped file is not the job's memory.
        if type(base).__name__ != "mmap" and self._is_new(id(array)):
            size = plain.nbytes.__get__(array)
            tally.bytes += size * weight
            if tally.largest is None or size > tally.largest[0]:
                dtype = plain.dtype.__get__(array).name
                tally.largest = (size, list(plain.shape.__get__(array)), dtype, "cpu")

    def _tensorflow(self, shape: Any, dtype: Any, device: str) -> tuple[Any, ...]:
        label = device.rpartition("device:")[2] if "GPU" in device else "cpu"
        size = math.prod(shape) * dtype.size if dtype.is_numeric or dtype.is_bool else 0
        return size, list(shape), dtype.name, label

    def _eager_tensor(self, tensor: Any, tally: Tally, weight: float, role: str) -> None:
        facts = self._tensorflow(tensor._shape_tuple(), tensor.dtype, tensor.device)
        self._add(tally, weight, role, facts)

    def _variable(self, variable: Any, tally: Tally, weight: float, role: str) -> None:
        fields = object.__getattribute__(variable, "__dict__")
        shape = [size or 0 for size in fields["_shape"]._dims or ()]
        facts = self._tensorflow(shape, fields["_dtype"], fields["_handle"].device)
        self._add(tally, weight, "parameters" if fields["_trainable"] else role, facts)

    def _tape(self, tape: Any, tally: Tally, weight: float, role: str) -> None:
        if object.__getattribute__(tape, "__dict__")["_tape"] is not None:
            tally.tapes += weight

    def _graph(self, graph: Any, tally: Tally, weight: float, role: str) -> None:
        if not graph.building_function:
            tally.graph_ops += graph.version * weight

    def _image(self, image: Any, tally: Tally, weight: float, role: str) -> None:
        fields = object.__getattribute__(image, "__dict__")
        if fields.get("_im", fields.get("im")) is not None:
            depth = 1 if fields.get("_mode") in ("1", "L", "P") else 4
            tally.bytes += math.prod(fields["_size"]) * depth * weight
