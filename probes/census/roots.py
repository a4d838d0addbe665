"""Where a walk starts, and how to find a holder again from its path."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import BuiltinFunctionType, FrameType, FunctionType, ModuleType
from typing import Any

from ..frames import (
    imported,
    is_probe_file,
    is_user_file,
    locals_of,
    module_file,
    namespace,
    other_threads,
    outward,
)
from ..tensorflow_parts import OPS
from .shapes import Shape, attributes_of, class_namespace, items_of
from .tally import Root

Variables = list[tuple[str, Any]]
# These are vast, and the little that they keep for the job has observers of its own.
_UNSEARCHED = {"tensorflow", "torch", "keras", "tf_keras", "sympy", "scipy", "numpy", "jax"}
_UNSEARCHED |= {__name__.partition(".")[0], "sys", "builtins", "linecache", "importlib"}
_CODE = (type, FunctionType, BuiltinFunctionType, ModuleType, str, int, tuple, frozenset)


def _scope(frame: FrameType) -> str:
    return f"{frame.f_code.co_name}()"


def _stack_variables(last_frames: list[FrameType], own: bool) -> list[tuple[Root, Variables]]:
    stacks = [list(outward(top)) for top in other_threads().values()]
    found = []
    for stack in [*stacks[::-1], last_frames[::-1]]:
        if not stack or is_probe_file(stack[-1].f_code.co_filename):
            continue
        for depth in reversed(range(len(stack))):
            frame, file = stack[depth], stack[depth].f_code.co_filename
            if is_user_file(file) == own and not is_probe_file(file):
                variables = locals_of(frame, stack[depth - 1] if depth else None)
                found.append((Root(_scope(frame), file, is_function=True), [*variables.items()]))
    return found


def roots(
    modules: list[str], last_frames: list[FrameType], libraries: bool
) -> Iterator[tuple[Root, Variables]]:
    """The longest-lived names first, so that a holder keeps its name from census to census."""
    for name in modules:
        root = Root(name, module_file(sys.modules.get(name)), is_function=False)
        yield root, list(namespace(sys.modules.get(name)).copy().items())
    for own in (True, False):
        stacks = _stack_variables(last_frames, own)
        while stacks:
            yield stacks.pop(0)
    ops = imported(OPS)
    if ops:
        graph = ops._default_graph_stack._global_default_graph
        yield Root("tensorflow", None, is_function=False), [("tf.get_default_graph()", graph)]
    for name, module in sys.modules.copy().items() if libraries else ():
        if name not in modules and name.partition(".")[0] not in _UNSEARCHED:
            variables = [
                (f"{name}.{key}", value)
                for key, value in namespace(module).copy().items()
                if not issubclass(type(value), _CODE) and type(key) is str and key[:2] != "__"
            ]
            yield Root(name, None, is_function=False), variables


def resolve(root: Root, labels: list[str]) -> Any:
    """What the path leads to now, or None. A function's variables are sought in this thread."""
    first, *rest = labels
    thing: Any = None
    if root.is_function:
        for frame in outward(sys._getframe()):
            if _scope(frame) == root.scope and frame.f_code.co_filename == root.file:
                thing = locals_of(frame).get(first)
    else:
        thing = namespace(sys.modules.get(root.scope)).get(first)
    for label in rest:
        shape = Shape(type(thing))
        parts: dict[str | None, Any] = {}
        if issubclass(shape.kind, type):
            parts.update((f".{name}", value) for name, value in class_namespace(thing).items())
        else:
            parts.update(attributes_of(thing, shape))
        if shape.container:
            parts.update(items_of(thing, shape.container)[1])
        thing = parts.get(label)
    return thing
