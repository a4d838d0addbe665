"""Take into a snapshot all the Python state that a step's code can reach.

The snapshot grows as the step runs: `enter` is told of each piece of code just before it starts,
and adds what that code names. None of the job's own code is run to find it.
"""

from __future__ import annotations

import _thread
import builtins
import collections
import enum
import functools
import types
import weakref
from collections.abc import Iterable
from typing import Any

from ....core.frames import imported, namespace
from .compile_code import FRAMEWORKS, Names, Origin, Unfit, origin_of
from .compile_snapshot import MISSING, Snapshot, contents_of, plain_form

# Comparing more than this before each call would cost much of what compiling gains.
MAX_VALUES, MAX_ARRAY_BYTES = 1_000_000, 8 * 2**20
_HEAP_TYPE = 0x200
_CALCULATING_BUILTINS = {
    *("abs", "all", "any", "callable", "chr", "divmod", "format", "isinstance", "issubclass"),
    *("iter", "len", "max", "min", "next", "ord", "pow", "repr", "round", "sorted", "sum"),
    *("getattr", "setattr", "delattr", "hasattr", "vars", "dir"),
}
# Of a trusted package, and the same for as long as they live.
_FIXED_KINDS = {
    *("EagerTensor", "DType", "TensorShape", "TensorSpec", "ConcreteFunction", "KerasTensor"),
    *("dtype", "ufunc", "_ArrayFunctionDispatcher", "_tuplegetter", "_abc_data"),
}
_FIXED_TYPES = (
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.MethodDescriptorType),
    *(types.WrapperDescriptorType, type(NotImplemented)),
)
_CONTAINERS = (dict, list, set, collections.deque, tuple, frozenset)
_PLAIN_BASES = {
    *("object", "ABC", "Generic", "Protocol", "SimpleNamespace", "Namespace", "_AttributeHolder"),
    *("dict", "OrderedDict", "defaultdict", "Counter", "list", "set", "deque", "tuple"),
    *("frozenset", "Mapping", "MutableMapping", "Sequence", "Collection", "Sized", "Iterable"),
    *("Container", "Reversible", "Callable", "AbstractContextManager"),
}
# Keras's records of how a model was put together, and of its last fit.
_RECORDS = ("_inbound_nodes", "_outbound_nodes", "_nodes", "_nodes_by_depth", "_tracker", "history")
# Of a tf.Variable. Its other private attributes are fixed, or are caches that tracing fills.
_SETTINGS = ("_trainable", "_constraint", "_handle")
_CODE_HOLDERS = (types.FunctionType, property, staticmethod, classmethod, functools.cached_property)


def _package(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _is_followed(kind: type) -> bool:
    """Return whether a class is written in Python, by the user or in an unknown library."""
    in_c = type(vars(kind).get("__new__")) is types.BuiltinFunctionType
    is_python = bool(kind.__flags__ & _HEAP_TYPE) and not in_c
    return is_python and origin_of(kind.__module__) is Origin.FOLLOWED


def _attributes(thing: Any) -> Any:
    try:
        return object.__getattribute__(thing, "__dict__")
    except AttributeError:
        return {}


def _content(holder: Any, *owner: Any) -> Any:
    """Return the value in a closure cell or in a slot of `owner`, or MISSING if it is empty."""
    try:
        return holder.__get__(*owner) if owner else holder.cell_contents
    except (AttributeError, ValueError):
        return MISSING


class Reach:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self._numpy = snapshot, imported("numpy")
        self._tf = imported("tensorflow")
        self._names: set[str] = set()
        self._reflects = False
        self._seen: dict[int, tuple[Any, bool]] = {}
        self._queue: collections.deque[tuple[Any, str, bool]] = collections.deque()
        self._spaces: list[tuple[str, Any]] = []  # of which only the named entries are taken
        self._unnamed: dict[str, list[tuple[Any, str]]] = {}  # attributes of Keras's objects
        self._functions: dict[int, list[Any]] = {}  # by the id of code that may yet run
        self._entered: dict[int, types.CodeType] = {}
        self._array_bytes = 0

    def holds(self, thing: Any) -> bool:
        return id(thing) in self._seen

    def expects(self, code: types.CodeType) -> bool:
        return id(code) in self._functions

    def has_entered(self, code: types.CodeType) -> bool:
        return id(code) in self._entered

    def add(self, thing: Any, path: str) -> None:
        self._later(thing, path)
        self._work()

    def enter(self, code: types.CodeType, its_globals: dict[str, Any]) -> None:
        self._entered[id(code)] = code
        names = Names(code)
        for constant in code.co_consts:
            if type(constant) is types.CodeType:
                self._functions.setdefault(id(constant), [])
        found = dict(self.snapshot.add_names("", its_globals, sorted(names.globals)))
        for name in sorted(names.globals):
            self._later(found.get(name, vars(builtins).get(name)), name)
        for function in self._functions[id(code)]:
            self._open_function(function, function.__name__, strict=True)
        new = names.attributes - self._names
        self._names |= new
        if names.reflects and not self._reflects:
            self._reflects = True
            for path, space in self._spaces:
                self._take_all(path, space)
        for path, space in self._spaces:
            self._take_named(path, space, new)
        for name in list(filter(self._is_named, self._unnamed)):
            for value, path in self._unnamed.pop(name):
                self._later(value, path)
        self._work()

    def _is_named(self, attribute: str) -> bool:
        return attribute in self._names or (self._reflects and not attribute.startswith("_"))

    def _later(self, thing: Any, path: str, strict: bool = True) -> None:
        """Queue an object to be added to the snapshot.

        With `strict` false, only the framework can reach it, so its state may be unreadable.
        """
        if thing is not MISSING and plain_form(thing) is None:
            self._queue.append((thing, path, strict))

    def _work(self) -> None:
        while self._queue:
            thing, path, strict = self._queue.popleft()
            seen = self._seen.get(id(thing))
            if seen and (seen[1] or not strict):
                continue
            self._seen[id(thing)] = thing, strict
            if not self._open(thing, path, strict) and strict:
                raise Unfit(f"it uses {path}, whose state or effects cannot be followed")
            if len(self.snapshot) > MAX_VALUES or self._array_bytes > MAX_ARRAY_BYTES:
                raise Unfit(f"it reads {path}, which is too large to compare before each step")

    def _open(self, thing: Any, path: str, strict: bool) -> bool:
        """Add an object's state to the snapshot or the queue. Return whether all could be added."""
        kind = type(thing)
        if issubclass(kind, types.ModuleType):
            origin = origin_of(namespace(thing).get("__name__"))
            if origin is Origin.FOLLOWED:
                self._add_space(path, namespace(thing))
            return origin is not Origin.OUTSIDE
        if issubclass(kind, type):
            return self._open_class(thing)
        if kind is types.FunctionType:
            return self._meet_function(thing, path)
        if kind is types.BuiltinFunctionType:
            return self._open_builtin(thing, path, strict)
        if kind is self._numpy.ndarray and not thing.dtype.hasobject:
            self._array_bytes += thing.nbytes
            if self._array_bytes <= MAX_ARRAY_BYTES:
                self.snapshot.add_array(path, thing)
            return True
        parts = self._fixed_parts(thing)
        for part in parts or ():
            self._later(part, path, strict)
        return parts is not None or self._open_object(thing, path, strict)

    def _fixed_parts(self, thing: Any) -> Iterable[Any] | None:
        """Return what an object holds if it can never hold anything else. Otherwise return None."""
        kind = type(thing)
        if kind is types.MethodType:
            return thing.__func__, thing.__self__
        if kind in (staticmethod, classmethod):
            return (thing.__func__,)
        if kind is property:
            return thing.fget, thing.fset, thing.fdel
        if kind is functools.cached_property:
            return (thing.func,)
        if kind is functools.partial:
            return thing.func, thing.args, thing.keywords
        if kind is slice:
            return thing.start, thing.stop, thing.step
        if kind is weakref.ref:
            return (thing(),)
        if issubclass(kind, enum.Enum):
            return kind, _attributes(thing).get("_value_")
        trusted = {b.__name__ for b in kind.__mro__ if origin_of(b.__module__) is Origin.TRUSTED}
        if _package(kind) == "tensorflow" and kind.__name__.endswith("Wrapper"):
            # A tf.Module puts these around its lists, dicts and tuples.
            return (thing._storage if issubclass(kind, list) else thing.__wrapped__,)
        # A tf.function has frozen what it reads already, for the eager step too.
        is_compiled = "PolymorphicFunction" in trusted or "GenericFunction" in trusted
        if kind is object or kind in _FIXED_TYPES or is_compiled or trusted & _FIXED_KINDS:
            return ()
        return None

    def _open_builtin(self, function: Any, path: str, strict: bool) -> bool:
        owner = function.__self__
        if owner is builtins:
            return function.__name__ in _CALCULATING_BUILTINS
        if owner is None or issubclass(type(owner), types.ModuleType):
            return origin_of(function.__module__) is Origin.TRUSTED
        self._later(owner, path, strict)
        return True

    def _open_class(self, kind: type) -> bool:
        for base in filter(_is_followed, kind.__mro__):
            if base is not kind:
                self._later(base, base.__name__)
                continue
            self._add_space(base.__name__, base)
            # Python and the framework call methods that the user's code never names.
            methods = [n for n, v in list(vars(base).items()) if type(v) in _CODE_HOLDERS]
            self._take_named(base.__name__, base, methods)
        is_trusted = origin_of(kind.__module__) is Origin.TRUSTED
        return _is_followed(kind) or is_trusted or kind.__module__ == "builtins"

    def _meet_function(self, function: Any, path: str) -> bool:
        origin, code = origin_of(function.__globals__.get("__name__")), function.__code__
        if origin is Origin.FOLLOWED:
            self.snapshot.add_reading(path, lambda: (function.__code__,))
            self._add_space(path, function.__dict__)
            self._functions.setdefault(id(code), []).append(function)
            if self.has_entered(code):
                self._open_function(function, path, strict=True)
        elif origin is Origin.TRUSTED:
            self._open_function(function, path, strict=False)  # a decorator, around the user's
            self._open_tags(function.__dict__, path)
        return origin is not Origin.OUTSIDE

    def _open_function(self, function: Any, path: str, *, strict: bool) -> None:
        defaults = self.snapshot.add_reading(
            path, lambda: (function.__defaults__, function.__kwdefaults__)
        )
        for each in defaults:
            self._later(each, f"a default of {path}", strict)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            self._open_holder(name if strict else path, strict, cell)

    def _open_holder(self, path: str, strict: bool, holder: Any, *owner: Any) -> None:
        def write(saved: tuple[Any, ...]) -> None:
            if owner:
                holder.__delete__(*owner) if saved[0] is MISSING else holder.__set__(*owner, *saved)
            elif saved[0] is MISSING:
                del holder.cell_contents
            else:
                holder.cell_contents = saved[0]

        (value,) = self.snapshot.add_reading(path, lambda: (_content(holder, *owner),), write)
        self._later(value, path, strict)

    def _open_object(self, thing: Any, path: str, strict: bool) -> bool:
        kind = type(thing)
        others = [base for base in kind.__mro__ if not _is_followed(base)]
        if _is_followed(kind):
            self._later(kind, kind.__name__)
            self._open_slots(thing, path)
        is_container = issubclass(kind, _CONTAINERS)
        if is_container:
            self._open_container(thing, path, strict)
            if not _is_followed(kind):
                return True
        if issubclass(kind, self._tf.Variable):
            self._open_tags(_attributes(thing), path)
        elif kind is _thread._local and not strict:
            # Keras 2 keeps a layer's losses here, in a new list at each call.
            self.snapshot.add_computed(path, lambda: contents_of(thing.__dict__))
        elif any(map(self._is_model_part, others)):
            self._open_model_part(thing, path)
        elif all(base.__name__ in _PLAIN_BASES for base in others):
            self._add_space(path, _attributes(thing))
        else:
            return False
        return True

    def _is_model_part(self, kind: type) -> bool:
        """Return whether a class is a part of a model, whose state is all in Python attributes.

        TensorFlow's other objects, such as tapes, keep their state out of Python's sight.
        """
        package = _package(kind)
        return package in FRAMEWORKS and (
            package != "tensorflow" or kind.__name__ in ("Trackable", "Bind")
        )

    def _open_slots(self, thing: Any, path: str) -> None:
        for base in filter(_is_followed, type(thing).__mro__):
            for name, slot in list(vars(base).items()):
                if type(slot) is types.MemberDescriptorType:
                    self._open_holder(f"{path}.{name}", True, slot, thing)

    def _open_container(self, thing: Any, path: str, strict: bool) -> None:
        base: Any = next(each for each in _CONTAINERS if issubclass(type(thing), each))
        if base is dict:
            for key, value in self.snapshot.add_dict(path, thing):
                self._later(key, path, strict)
                self._later(value, f"{path}[{key!r}]" if type(key) is str else path, strict)
            if issubclass(type(thing), collections.defaultdict):
                self._later(thing.default_factory, path, strict)
            return
        is_fixed = base in (tuple, frozenset)
        items = (
            base.__iter__(thing) if is_fixed else self.snapshot.add_collection(path, thing, base)
        )
        for item in items:
            self._later(item, path, strict)

    def _open_model_part(self, thing: Any, path: str) -> None:
        """Add every attribute of a layer, model or the like to the snapshot.

        All of them count, since the framework's code reads them without being followed.
        """
        for name, value in self.snapshot.add_dict(path, _attributes(thing), attributes=True):
            if self._is_named(name):
                self._later(value, f"{path}.{name}")
                continue
            self._unnamed.setdefault(name, []).append((value, f"{path}.{name}"))
            if name not in _RECORDS:
                self._later(value, f"{path}.{name}", strict=False)

    def _open_tags(self, attributes: dict[str, Any], path: str) -> None:
        """Snapshot the attributes that the user may have set on a variable or a function."""
        names = self.snapshot.add_keys(path, attributes)
        self._take_named(path, attributes, (n for n in names if n[0] != "_" or n in _SETTINGS))

    def _add_space(self, path: str, space: Any) -> None:
        self._spaces.append((path, space))
        self._take_named(path, space, self._names)
        if self._reflects:
            self._take_all(path, space)

    def _take_named(self, path: str, space: Any, names: Iterable[str]) -> None:
        names = sorted(set(names) - {"__dict__", "__class__"})
        for name, value in self.snapshot.add_names(f"{path}.", space, names) if names else ():
            self._later(value, f"{path}.{name}")

    def _take_all(self, path: str, space: Any) -> None:
        entries = vars(space) if issubclass(type(space), type) else space
        names = self.snapshot.add_keys(path, entries)
        self._take_named(path, space, (name for name in names if name[:2] != "__"))
