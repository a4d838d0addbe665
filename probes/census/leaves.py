"""Measure tensors, arrays, tapes and graphs, from their metadata alone."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from ..frames import imported
from .shapes import Shape
from .tally import Tally

# Measures a thing into a tally, with a weight and a role. Returns an autograd node, or None.
Measure = Callable[[Any, Tally, float, str], Any]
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
        self._torch, self._numpy = imported("torch"), imported("numpy")

    def measure_for(self, shape: Shape) -> Measure | None:
        lineage = shape.lineage
        if self._torch and "torch.Tensor" in lineage:
            return functools.partial(self._torch_tensor, "torch.Parameter" in lineage)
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

    def _torch_tensor(
        self, is_parameter: bool, tensor: Any, tally: Tally, weight: float, role: str
    ) -> Any:
        # Never read `.grad` here. Clearing it lets go of the GIL while it still points at the
        # tensor being freed, and a read at that moment crashes the job.
        plain = self._torch._C._TensorBase

        def read(name: str, of: Any = tensor) -> Any:
            return getattr(plain, name).__get__(of)

        # Subclasses and modes would otherwise run their own code for each of these reads.
        with self._torch._C.DisableTorchFunction():
            if read("is_meta") or read("is_sparse") or read("is_nested"):
                return None
            storage, base = plain.untyped_storage(tensor), read("_base")
            size = storage.nbytes() if self._is_new(storage._cdata) else 0
            shown = plain.numel(tensor) * plain.element_size(tensor)
            if size > 2 * shown:
                tally.viewed_bytes += (size - shown) * weight
            # Reading a view's grad_fn can rebuild it, so its base answers instead.
            node = read("grad_fn", tensor if base is None else base)
            role = "parameters" if is_parameter else "activations" if node else role
            dtype = str(read("dtype")).removeprefix("torch.")
            self._add(tally, weight, role, (size, list(read("shape")), dtype, str(read("device"))))
            if node is not None:
                tally.graph_tensors += weight
            return node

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
