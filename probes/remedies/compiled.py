"""A step under tf.function, with checks that its trace still stands for the Python code."""

from __future__ import annotations

import sys
import types
from typing import Any

from ..frames import imported, is_user_file
from ..part import describe
from ..tensorflow_parts import has_seeded_draw, part
from .purity import Impure, Inspection

MAX_TRACES = 12
_SIMPLE = (int, float, bool, str, type(None))
# Keras changes these by itself, and they do not shape the computation.
_BOOKKEEPING = ("_called", "built", "_self_update_uid", "_auto_track_sub_layers")


class _Trace:
    def __init__(self, tf: Any, concrete: Any, inspection: Inspection) -> None:
        self.concrete, self.inspection = concrete, inspection
        self.frozen = _outside_values(inspection)
        self.variables = list(concrete.variables)
        read = tf.function(lambda: [each.read_value() for each in self.variables], autograph=False)
        self.snapshot = read.get_concrete_function()


class _Same:
    """Compares by identity, and keeps its object alive so that the identity stays its own."""

    def __init__(self, thing: Any) -> None:
        self.thing = thing

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.thing is self.thing

    def __hash__(self) -> int:
        return id(self.thing)


def _fingerprint(value: Any) -> Any:
    if type(value) in _SIMPLE:
        return type(value), value
    if isinstance(value, dict):
        return tuple((key, _fingerprint(item)) for key, item in value.items())
    if isinstance(value, (list, tuple)):
        return tuple(map(_fingerprint, value))
    return _Same(value)


def _outside_values(inspection: Inspection) -> dict[str, Any]:
    """Everything that tracing froze: Python values, and settings such as a layer's `trainable`."""
    values = {name: _fingerprint(read()) for name, read in inspection.readers.items()}
    for number, thing in enumerate(inspection.framework_objects):
        values[f"{number} a setting of {type(thing).__name__}"] = [
            item
            for item in getattr(thing, "__dict__", {}).items()
            if type(item[1]) in _SIMPLE and item[0] not in _BOOKKEEPING
        ]
    return values


class CompiledStep:
    def __init__(self, original: Any) -> None:
        self.original, self._tf = original, imported("tensorflow")
        self._record, self._array = (
            part("tensorflow.python.eager.record"),
            imported("numpy").ndarray,
        )
        self._traces: dict[Any, _Trace] = {}
        self._traced = 0

    def is_watched(self) -> bool:
        return bool(self._record.could_possibly_record())

    def inspect(self, objects: dict[str, Any]) -> Inspection:
        inspection = Inspection(("tensorflow", "keras", "tf_keras"))
        inspection.of_function(self.original, objects)
        return inspection

    def _is_data(self, value: Any) -> bool:
        return isinstance(value, (self._tf.Tensor, self._array))

    def _split(self, value: Any, data: list[Any]) -> Any:
        """A key for the call, with its tensors and arrays moved out into `data`."""
        if self._is_data(value):
            data.append(value)
            return type(value), tuple(value.shape), value.dtype.name
        if type(value) is dict:
            return dict, tuple((key, self._split(item, data)) for key, item in value.items())
        if isinstance(value, (list, tuple)) and type(value).__module__ == "builtins":
            return type(value), tuple(self._split(item, data) for item in value)
        return _fingerprint(value)

    def _merge(self, value: Any, data: list[Any]) -> Any:
        if self._is_data(value):
            return data.pop(0)
        if type(value) is dict:
            return {key: self._merge(item, data) for key, item in value.items()}
        if isinstance(value, (list, tuple)) and type(value).__module__ == "builtins":
            return type(value)(self._merge(item, data) for item in value)
        return value

    def run(self, args: Any, kwargs: Any, *, strict: bool) -> Any:
        """If this raises, no variable has changed. `strict`: no Python value may have changed."""
        data: list[Any] = []
        key = self._split((args, kwargs), data)
        trace = self._traces.get(key)
        now = _outside_values(trace.inspection) if trace else {}
        if trace is None or now != trace.frozen:
            changed = next((n for n in now if trace and now[n] != trace.frozen[n]), None)
            what = changed.partition(" ")[2] if changed else "its arguments"
            if self._traced >= (2 if strict else MAX_TRACES):
                raise Impure(f"it would have to be traced again and again, for changes in {what}")
            self._traced += 1
            trace = self._traces[key] = self._trace(args, kwargs, data)
        inputs = [self._tf.convert_to_tensor(each) for each in data]
        before = trace.snapshot()
        try:
            return trace.concrete(*inputs)
        except Exception:
            # Some of the step's updates may have run, and the job is about to make them all.
            for variable, value in zip(trace.variables, before):
                variable.assign(value)
            raise

    def _trace(self, args: Any, kwargs: Any, data: list[Any]) -> _Trace:
        tf, code = self._tf, self.original.__code__
        named = {**dict(zip(code.co_varnames[: code.co_argcount], args)), **kwargs}
        leaves = {name: tf.nest.flatten(value) for name, value in named.items()}
        objects = {n: v for n, v in named.items() if not any(map(self._is_data, leaves[n]))}
        inspection = self.inspect(objects)
        inspection.of_objects(
            x for n in named if n not in objects for x in leaves[n] if not self._is_data(x)
        )
        pending = [(args, kwargs)]

        def step(*tensors: Any) -> Any:
            # A second trace means that the first made variables, which the step does each time.
            if not pending:
                raise Impure("it creates variables")
            own_args, own_kwargs = self._merge(pending.pop(), list(tensors))
            result = self._watching(inspection, own_args, own_kwargs)
            if not all(
                each is None or isinstance(each, tf.Tensor) for each in tf.nest.flatten(result)
            ):
                raise Impure("it returns Python values or variables, which would become tensors")
            return result

        specs = [tf.TensorSpec(each.shape, each.dtype) for each in data]
        try:
            concrete = tf.function(step, autograph=False).get_concrete_function(*specs)
        except Impure:
            raise
        except Exception as error:
            raise Impure(f"it cannot be traced ({describe(error)})") from None
        graph = concrete.graph.as_graph_def()
        nodes = [*graph.node, *(n for each in graph.library.function for n in each.node_def)]
        if has_seeded_draw(nodes):
            raise Impure("it draws from tf.random, whose seeded numbers differ under tf.function")
        return _Trace(tf, concrete, inspection)

    def _watching(self, inspection: Inspection, args: Any, kwargs: Any) -> Any:
        """Stop the trace at the door of any of the user's functions that was not inspected."""

        def on_event(frame: types.FrameType, event: str, _: Any) -> None:
            code = frame.f_code
            if event == "call" and code not in inspection.code and is_user_file(code.co_filename):
                strangers.append(code.co_name)
                raise Impure(f"it calls {code.co_name}, which could not be checked")

        strangers: list[str] = []
        if sys.getprofile() is not None:
            raise Impure("a profiler is running")
        sys.setprofile(on_event)
        try:
            result = self.original(*args, **kwargs)
        finally:
            sys.setprofile(None)
        if strangers:
            raise Impure(f"it calls {strangers[0]}, which could not be checked")
        return result
