"""List what an object refers to, by name where it has one, without running any of its code.

Everything goes through the descriptors of built-in types, so no property, `__getattr__`,
`__iter__`, `__len__`, `__repr__`, `__hash__` or `__eq__` of the job's is ever called.
"""

from __future__ import annotations

import gc
import sys
import types
from collections import deque
from itertools import islice
from typing import Any

from ..frames import is_user_file, locals_of, module_file

SAMPLE = 48  # a larger container is judged by this many of its items
MAX_ATTRIBUTES = 2000
Named = list[tuple[str, Any]]
_MRO, _NAMESPACE, _NAME = (type.__dict__[name] for name in ("__mro__", "__dict__", "__name__"))
_CONTAINERS: tuple[Any, ...] = (dict, list, tuple, deque, set, frozenset)
_COMPILED = {"pandas.Block", "pandas.BlockManager", "pandas.SharedBlock", "builtins.mappingproxy"}
_TORCH_REGISTRIES = ("_modules", "_parameters", "_buffers")


def class_namespace(kind: type) -> dict[str, Any]:
    return dict(_NAMESPACE.__get__(kind))


def _home_of(kind: type) -> object:
    try:
        return type.__dict__["__module__"].__get__(kind)
    except AttributeError:
        return None


def is_users_class(kind: type) -> bool:
    home = _home_of(kind)
    if type(home) is not str:
        return False
    file = module_file(sys.modules.get(home))
    return home == "__main__" or bool(file and is_user_file(file))


class Shape:
    """What is known of a type."""

    def __init__(self, kind: type) -> None:
        self.kind = kind  # kept, so that its id stays its own during the census
        bases = _MRO.__get__(kind)
        spaces = [_NAMESPACE.__get__(base) for base in bases]
        self.classes = [_NAME.__get__(base) for base in bases[:-1]]
        self.name: str = _NAME.__get__(kind)
        homes = (_home_of(base) for base in bases)
        packages = [home.partition(".")[0] if type(home) is str else "" for home in homes]
        self.lineage = {f"{package}.{name}" for package, name in zip(packages, self.classes)}
        self.container = next((c for c in _CONTAINERS if any(c is base for base in bases)), None)
        self.is_plain = any(kind is container for container in _CONTAINERS)
        found = next((space["__dict__"] for space in spaces if "__dict__" in space), None)
        natural = type(found) in (types.GetSetDescriptorType, types.MemberDescriptorType)
        # A proxy's `__dict__` is fetched from the object behind it, by ordinary means.
        self.attributes = found if natural and "ObjectProxy" not in self.classes else None
        self.slots = [
            (name, member)
            for space in (() if self.is_plain else spaces)
            for name, member in list(space.items())
            if type(member) is types.MemberDescriptorType and name not in _UNFOLLOWED
        ]
        # Compiled classes with a few fields that only the garbage collector can list.
        self.hides_parts = "ObjectProxy" in self.classes or bool(self.lineage & _COMPILED)
        self.basic_size: int = type.__dict__["__basicsize__"].__get__(kind)
        self.is_users = is_users_class(kind)
        self.is_torch_module = "torch.Module" in self.lineage


_UNFOLLOWED = {"__dict__", "__globals__", "__builtins__", "__closure__", "__doc__", "f_trace"}


def _key_label(key: Any) -> str | None:
    if type(key) is int or (type(key) is str and len(key) <= 60):
        return f"[{key!r}]"
    return None


def _ends(forward: Any, backward: Any, length: int) -> list[Any]:
    if length <= SAMPLE:
        return list(islice(forward, SAMPLE))
    return [*islice(forward, SAMPLE // 2), *reversed(list(islice(backward, SAMPLE // 2)))]


def items_of(thing: Any, base: Any) -> tuple[int, list[tuple[str | None, Any]]]:
    """A container's length, and all its items or a sample, taken in bounded time."""
    length = base.__len__(thing)
    if base is dict:
        pairs = _ends(dict.items(thing), reversed(dict.items(thing)), length)
        keys = [(None, key) for key, _ in pairs if type(key) not in (str, int)]
        if not keys:
            return length, [(_key_label(key), value) for key, value in pairs]
        return length, [
            (_key_label(key), value) if type(key) in (str, int) else (None, (key, value))
            for key, value in pairs
        ]
    if base in (list, tuple):
        # An odd stride does not fall in step with items that alternate.
        stride = 1 if length <= SAMPLE else length // SAMPLE | 1
        values = base.__getitem__(thing, slice(None, None, stride))
    elif base is deque:
        values = _ends(deque.__iter__(thing), deque.__reversed__(thing), length)
    else:
        return length, [(None, value) for value in islice(base.__iter__(thing), SAMPLE)]
    return length, [(f"[{index}]", value) for index, value in enumerate(values)]


def _instance_attributes(thing: Any, shape: Shape) -> Named:
    space = shape.attributes.__get__(thing) if shape.attributes else None
    if not issubclass(type(space), dict):
        return []
    named: Named = []
    for name, value in list(islice(dict.items(space), MAX_ATTRIBUTES)):  # type: ignore[arg-type]
        if shape.is_torch_module and name in _TORCH_REGISTRIES and dict.__len__(value) <= 256:
            members = list(dict.items(value))
            named += [(f"[{key}]" if key.isdigit() else f".{key}", item) for key, item in members]
        elif type(name) is str:
            named.append((f".{name}", value))
    return named


def _closure(function: types.FunctionType) -> Named:
    named: Named = [(".__defaults__", function.__defaults__)]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        named += [(f".<closure>.{name}", value) for value in gc.get_referents(cell)]
    return named


def attributes_of(thing: Any, shape: Shape) -> Named:
    if shape.is_plain:
        return []
    named = _instance_attributes(thing, shape)
    for name, member in shape.slots:
        try:
            named.append((f".{name}", member.__get__(thing)))
        except AttributeError:
            continue
    if shape.kind is types.FunctionType:
        named += _closure(thing)
    elif shape.kind is types.GeneratorType:
        frame = None if thing.gi_running else thing.gi_frame
        if frame is not None and is_user_file(frame.f_code.co_filename):
            named += [(f".<locals>.{name}", value) for name, value in locals_of(frame).items()]
    elif "functools._lru_cache_wrapper" in shape.lineage:
        named += _cache_of(thing, shape)
    elif shape.kind is types.BuiltinMethodType:
        named.append((".__self__", thing.__self__))
    elif issubclass(shape.kind, BaseException):
        named.append((".__traceback__", BaseException.__dict__["__traceback__"].__get__(thing)))
    elif shape.kind is types.TracebackType:
        named.append((".tb_next", thing.tb_next))
    elif shape.kind is types.FrameType:
        # A finished frame gives up its variables this way, and no snapshot is left on it.
        named += [(".<locals>", value) for value in gc.get_referents(thing)]
    elif shape.hides_parts:
        named += [("", value) for value in gc.get_referents(thing)]
    return named


def _cache_of(wrapper: Any, shape: Shape) -> Named:
    info = shape.kind.cache_info(wrapper)  # type: ignore[attr-defined]
    # A bounded cache would list each of its entries, which takes too long when they are many.
    if info.maxsize is not None and info.currsize > 20_000:
        return []
    referents = gc.get_referents(wrapper)
    if info.maxsize is not None:
        return [(".<cache>", Bounded(referents, info.currsize, info.maxsize))]
    own = shape.attributes.__get__(wrapper) if shape.attributes else None
    return [(".<cache>", each) for each in referents if type(each) is dict and each is not own]


class Bounded(list):  # type: ignore[type-arg]
    """Stands in for the entries of an LRU cache that has a maximum size."""

    __slots__ = ("capacity", "entries")

    def __init__(self, referents: list[Any], entries: int, capacity: int) -> None:
        super().__init__(referents)
        self.entries, self.capacity = entries, capacity
