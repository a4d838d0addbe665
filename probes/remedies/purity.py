"""Decide from its bytecode whether the user's code may be run fewer or more times than written.

Every value that the code reads from outside itself is looked up and must be of a kind known to be
harmless. Whatever is not understood counts against it.
"""

from __future__ import annotations

import builtins
import dis
import enum
import inspect
import os
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..census.shapes import is_users_class
from ..frames import is_user_file, module_file

_PURE_BUILTINS = {
    *("abs", "all", "any", "bool", "callable", "dict", "divmod", "enumerate", "filter", "float"),
    *("int", "isinstance", "len", "list", "map", "max", "min", "pow", "range", "reversed", "round"),
    *("slice", "sorted", "str", "sum", "super", "tuple", "type", "zip", "hasattr", "Ellipsis"),
}
_PURE_MODULES = ("math", "operator", "einops")
_NUMPY_CONSTANTS = {"pi", "e", "inf", "newaxis", "float32", "float64", "int32", "int64"}
_NUMPY_CONSTANTS |= {"sqrt", "log", "prod"}
_MUTATORS = {
    *("append", "appendleft", "extend", "insert", "pop", "popleft", "popitem", "remove", "clear"),
    *("add", "update", "setdefault", "sort", "reverse", "discard"),
}
_FORBIDDEN = {
    "executing_eagerly": "it asks whether it runs eagerly",
    "py_function": "it calls back into Python",
    "numpy_function": "it calls back into Python",
    "summary": "it writes summaries",
    "set_seed": "it sets a seed",
    "manual_seed": "it sets a seed",
    "Generator": "it has a random generator of its own",
    "distributed": "it communicates with other processes",
    "register_hook": "it registers hooks",
    "backward": "it runs a backward pass",
    "autograd": "it takes gradients itself",
}
_CONSTANTS = (int, float, complex, str, bytes, type(None), slice, range, enum.Enum)
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FAST", "LOAD_CLASSDEREF")
_YIELDS = 0x20 | 0x80 | 0x200
_MISSING = object()
Reader = Callable[[], Any]


class Impure(Exception):
    pass


def _package_of(value: Any) -> str:
    if isinstance(value, types.ModuleType):
        return value.__name__.partition(".")[0]
    owner = (
        value
        if isinstance(value, (type, types.FunctionType, types.BuiltinFunctionType))
        else type(value)
    )
    return str(getattr(owner, "__module__", "")).partition(".")[0]


def _all_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _all_code(constant)


def _accesses(code: types.CodeType) -> Iterator[tuple[int, str, list[str], str]]:
    """Each variable read: its line, its name, the attributes taken from it, and what follows."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    lines = dict(dis.findlinestarts(code))
    line = code.co_firstlineno
    for index, instruction in enumerate(instructions):
        line = lines.get(instruction.offset) or line
        name, operation = instruction.argval, instruction.opname
        if operation.startswith(_LOADS) or operation == "STORE_FAST_LOAD_FAST":
            *earlier, name = name if isinstance(name, tuple) else (name,)
            yield from ((line, each, [], "") for each in earlier)
            attributes, after = [], index + 1
            while instructions[after].opname in ("LOAD_ATTR", "LOAD_METHOD"):
                attributes.append(instructions[after].argval)
                after += 1
            yield line, name, attributes, instructions[after].opname
        elif not operation.startswith("LOAD_"):
            yield line, "", [], f"{operation} {name if isinstance(name, str) else ''}"


class Inspection:
    """`readers` give each outside value anew, so that a caller can notice when one changes."""

    def __init__(self, packages: tuple[str, ...], *, restores_attributes: bool = False) -> None:
        self.readers: dict[str, Reader] = {}
        self.code: set[types.CodeType] = set()
        self.framework_objects: list[Any] = []
        self._packages, self._restores_attributes = packages, restores_attributes
        self._seen: dict[tuple[int, int], Any] = {}

    def of_objects(self, things: Iterable[Any]) -> None:
        for thing in things:
            self.of_value(thing, type(thing).__name__)

    def of_function(self, function: Any, bound: dict[str, Any]) -> None:
        """`bound`: the arguments whose values are known, such as self."""
        if not self._is_new(function, next(iter(bound.values()), None)):
            return
        if function.__code__.co_flags & _YIELDS:
            raise Impure(f"{function.__name__} is a generator")
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
        for value in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            self.of_value(value, f"a default of {function.__name__}")
        for code in _all_code(function.__code__):
            self.code.add(code)
            local = {*code.co_varnames, *code.co_cellvars, *code.co_freevars} - {*cells, *bound}
            outside_containers = False
            for line, name, attributes, then in _accesses(code):
                place = f"{os.path.basename(code.co_filename)}:{line}"
                for word in attributes:
                    if word in _FORBIDDEN:
                        raise Impure(f"{_FORBIDDEN[word]} ({place})")
                if not name:
                    self._check_store(then, cells, outside_containers, place)
                elif then.endswith("_ATTR") and not self._may_store(name, attributes, bound):
                    raise Impure(f"it sets an attribute of {name} ({place})")
                elif name not in local:
                    root = self._root(function, name, cells, bound)
                    value = self._follow(root, name, attributes, place)
                    outside_containers |= self._is_changeable(value)

    def _is_changeable(self, value: Any) -> bool:
        return isinstance(value, (list, dict, set))

    def _may_store(self, name: str, attributes: list[str], bound: dict[str, Any]) -> bool:
        return self._restores_attributes and name in bound and not attributes

    def _check_store(
        self, operation: str, cells: Any, outside_containers: bool, place: str
    ) -> None:
        kind, _, name = operation.partition(" ")
        if kind in ("STORE_GLOBAL", "DELETE_GLOBAL") or (kind == "STORE_DEREF" and name in cells):
            raise Impure(f"it changes {name} ({place})")
        if kind in ("STORE_ATTR", "DELETE_ATTR") and not self._restores_attributes:
            raise Impure(f"it sets the attribute {name} ({place})")
        if kind in ("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE") and outside_containers:
            raise Impure(f"it may store into a list or dict that outlives it ({place})")
        if kind in ("IMPORT_NAME", "CHECK_EXC_MATCH", "JUMP_IF_NOT_EXC_MATCH"):
            raise Impure(f"it imports or handles exceptions ({place})")

    def _root(self, function: Any, name: str, cells: Any, bound: dict[str, Any]) -> Reader:
        if name in bound:
            return lambda: bound[name]
        if name in cells:
            return lambda: cells[name].cell_contents
        names = function.__globals__
        return lambda: names[name] if name in names else getattr(builtins, name, _MISSING)

    def _follow(self, root: Reader, name: str, attributes: list[str], place: str) -> Any:
        """Go down a chain such as self.config.rate, as far as that runs none of the job's code."""
        value, read, path = root(), root, name
        if value is getattr(builtins, name, None) and name not in _PURE_BUILTINS:
            raise Impure(f"it calls {name} ({place})")
        for attribute in attributes:
            self.readers[f"{place} {path}"] = read
            if _package_of(value) == "numpy" and attribute in _NUMPY_CONSTANTS:
                return None
            if self._is_changeable(value) and attribute in _MUTATORS:
                raise Impure(f"it changes {path} ({place})")
            is_record = (
                isinstance(value, types.SimpleNamespace) or type(value).__name__ == "Namespace"
            )
            file = module_file(value)
            if not (is_record or is_users_class(type(value)) or (file and is_user_file(file))):
                break
            found = _static_attribute(value, attribute)
            if isinstance(found, (types.FunctionType, property, staticmethod, classmethod)):
                self._of_method(found, value, f"{path}.{attribute}")
                if self._is_framework_object(value):
                    break
                return None
            read = _attribute_reader(read, attribute)
            value, path = found, f"{path}.{attribute}"
        self.readers[f"{place} {path}"] = read
        self.of_value(value, f"{path} ({place})")
        return value

    def _of_method(self, found: Any, owner: Any, what: str) -> None:
        function = found.fget if isinstance(found, property) else getattr(found, "__func__", found)
        is_bound = not isinstance(found, staticmethod) and not isinstance(owner, types.ModuleType)
        if isinstance(function, types.FunctionType) and is_user_file(function.__code__.co_filename):
            names = function.__code__.co_varnames[:1] if is_bound else ()
            self.of_function(function, dict.fromkeys(names, owner))
        else:
            self.of_value(function, what)

    def _is_new(self, value: Any, other: Any = None) -> bool:
        key = id(value), id(other)
        known, self._seen[key] = key in self._seen, (value, other)
        return not known

    def _is_framework_object(self, value: Any) -> bool:
        return any(_package_of(base) in self._packages for base in type(value).__mro__)

    def of_value(self, value: Any, what: str) -> None:
        if isinstance(value, _CONSTANTS) or value is _MISSING or value is Ellipsis:
            return
        if isinstance(value, types.MethodType):
            self._of_method(value.__func__, value.__self__, what)
            if self._is_framework_object(value.__self__):
                self.of_value(value.__self__, what)
        elif isinstance(value, types.FunctionType) and is_user_file(value.__code__.co_filename):
            self.of_function(value, {})
        elif not self._is_new(value, _MISSING):
            return
        elif isinstance(value, (tuple, list, dict, set, frozenset)):
            for item in list(value.values() if isinstance(value, dict) else value):
                self.of_value(item, what)
        elif self._is_framework_object(value):
            self._of_framework_object(value, what)
        elif _package_of(value) == "builtins" and getattr(value, "__name__", "") in _PURE_BUILTINS:
            return
        elif _package_of(value) not in (*self._packages, *_PURE_MODULES):
            if _package_of(value) == "numpy" and type(value).__name__.startswith(("float", "int")):
                return
            if isinstance(value, type) and is_users_class(value) and value.__name__ in what.split():
                raise Impure(f"it makes a new {what}")
            if not isinstance(value, type) or not is_users_class(value):
                raise Impure(f"it uses {what}, which may keep state or draw random numbers")

    def _of_framework_object(self, value: Any, what: str) -> None:
        """The framework's own code is trusted. What the user has put into its objects is not."""
        kind = type(value)
        if kind.__name__ == "Generator" or "Iterator" in kind.__name__:
            raise Impure(f"it uses {what}, which keeps state")
        if "Tensor" in kind.__name__ or "Variable" in kind.__name__ or "Parameter" in kind.__name__:
            return
        self.framework_objects.append(value)
        for name in ("call", "forward", "__call__", "update_state", "result", "update_step"):
            for base in kind.__mro__:
                method = vars(base).get(name)
                if method is not None and is_users_class(base):
                    self._of_method(method, value, what)
                elif (
                    method is not None
                    and name == "forward"
                    and _package_of(base) not in self._packages
                ):
                    self._of_library_forward(method, value)
        for item in list(getattr(value, "__dict__", {}).values()):
            for each in item if isinstance(item, (list, tuple)) else (item,):
                is_function = isinstance(each, types.FunctionType)
                if is_function and is_user_file(each.__code__.co_filename):
                    self.of_function(each, {})
                elif _package_of(each) != "tensorflow" and self._is_framework_object(each):
                    self.of_value(each, what)

    def _of_library_forward(self, method: Any, module: Any) -> None:
        """Another library's module: only what is plainly unsafe counts against it."""
        names = {
            name for code in _all_code(inspect.unwrap(method).__code__) for name in code.co_names
        }
        risky = names & {"random", "distributed", "all_reduce", "generator", "backward"}
        if risky:
            raise Impure(f"{type(module).__name__} uses {min(risky)}")


def _static_attribute(owner: Any, name: str) -> Any:
    found = inspect.getattr_static(owner, name, _MISSING)
    if isinstance(found, types.MemberDescriptorType):
        return found.__get__(owner)
    if found is _MISSING:
        # PyTorch keeps a module's parts in registries.
        registries = (
            getattr(owner, "__dict__", {}).get(r, {})
            for r in ("_modules", "_parameters", "_buffers")
        )
        return next((registry[name] for registry in registries if name in registry), _MISSING)
    return found


def _attribute_reader(read: Reader, name: str) -> Reader:
    return lambda: getattr(read(), name, _MISSING)
