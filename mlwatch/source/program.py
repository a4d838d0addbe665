"""The user's files, parsed, and the paths of names that their expressions stand for."""

from __future__ import annotations

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

from mlwatch.recording.records import Site

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
# A path such as ("self", ".history", "['loss']"). ANY_KEY stands for an index that is computed.
Chain = tuple[str, ...]
ANY_KEY = "[*]"
Node = TypeVar("Node", bound=ast.AST)
_PART = re.compile(r"\.<\w+>|\.?\w+|\[(?:'(?:[^'\\]|\\.)*'|\"(?:[^\"\\]|\\.)*\"|[^\]]*)\]")
_MAX_ALIAS_DEPTH = 3


@dataclass(frozen=True)
class Place:
    """Where an AST node stands: its file, parent, function and class, and whether in a loop."""

    file: str
    parent: ast.AST | None
    function: Function | None
    class_name: str | None
    in_loop: bool

    @property
    def function_name(self) -> str:
        return "<module>" if self.function is None else getattr(self.function, "name", "<lambda>")


def split_path(path: str) -> Chain:
    return tuple(_PART.findall(path))


def called_name(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def chain_of(node: ast.AST) -> Chain | None:
    match node:
        case ast.Name(id=name):
            return (name,)
        case ast.Attribute(value=inner, attr=attribute):
            last = f".{attribute}"
        case (
            ast.Subscript(value=inner, slice=key)
            | ast.Call(func=ast.Attribute(value=inner, attr="setdefault" | "get"), args=[key, *_])
        ):
            last = f"[{key.value!r}]" if isinstance(key, ast.Constant) else ANY_KEY
        case _:
            return None
    head = chain_of(inner)
    return (*head, last) if head else None


def parameters_of(function: Function) -> list[str]:
    return [each.arg for each in (*function.args.posonlyargs, *function.args.args)]


class Program:
    def __init__(self) -> None:
        self.files: set[str] = set()
        self.unreadable: set[str] = set()  # missing, unparsable, or edited since the job started
        self.places: dict[ast.AST, Place] = {}
        self.calls: dict[str, list[ast.Call]] = defaultdict(list)
        self.functions: dict[str, list[Function]] = defaultdict(list)
        self._bindings: dict[tuple[object, str], list[Chain | None]] = defaultdict(list)
        self._globals: set[tuple[object, str]] = set()

    def add(self, file: str, text: str | None, *, edited: bool = False) -> None:
        self.files.add(file)
        if edited or text is None:
            self.unreadable.add(file)
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(text or "")
        except (SyntaxError, ValueError, RecursionError):
            self.unreadable.add(file)
            return
        waiting: list[tuple[ast.AST, Place]] = [(tree, Place(file, None, None, None, False))]
        while waiting:
            node, place = waiting.pop()
            self.places[node] = place
            self._index(node, place)
            is_function = isinstance(node, Function)
            inner = Place(
                file,
                node,
                node if isinstance(node, Function) else place.function,
                node.name if isinstance(node, ast.ClassDef) else place.class_name,
                not is_function and (place.in_loop or isinstance(node, ast.For | ast.While)),
            )
            children = ast.iter_child_nodes(node)
            waiting += [
                (child, inner) for child in children if not isinstance(child, ast.expr_context)
            ]

    def _index(self, node: ast.AST, place: Place) -> None:
        scope = place.function or place.file
        match node:
            case ast.Call():
                self.calls[called_name(node)].append(node)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self.functions[node.name].append(node)
                if node.name == "__init__" and place.class_name:
                    self.functions[place.class_name].append(node)
            case ast.Global(names=names) | ast.Nonlocal(names=names):
                self._globals.update((scope, name) for name in names)
            case ast.arg(arg=name):
                self._bindings[scope, name].append(None)
            case ast.Name(id=name, ctx=ast.Store()):
                self._bindings[scope, name].append(_bound_to(node, place.parent))

    def site(self, node: ast.stmt | ast.expr) -> Site:
        place = self.places[node]
        return Site(file=place.file, line=node.lineno, function=place.function_name)

    def within(self, root: ast.AST | None, kind: type[Node]) -> Iterator[Node]:
        """The nodes of that kind in `root`, or in all the files."""
        nodes = self.places if root is None else ast.walk(root)
        return (node for node in nodes if isinstance(node, kind))

    def above(self, node: ast.AST) -> Iterator[ast.AST]:
        """Yield the nodes that enclose `node` within its function, the nearest first."""
        while (parent := self.places[node].parent) and not isinstance(parent, Function):
            yield (node := parent)

    def home_of(self, name: str, place: Place) -> Function | None:
        """The function that a variable belongs to, or None for a global."""
        function = place.function
        while function is not None:
            if (function, name) in self._bindings and (function, name) not in self._globals:
                return function
            function = self.places[function].function
        return None

    def arguments_for(self, function: Function, parameter: str) -> Iterator[ast.expr]:
        """Yield what the calls of a function of that name pass for one parameter."""
        name, names = getattr(function, "name", ""), parameters_of(function)
        names = names[1:] if names[:1] in (["self"], ["cls"]) else names
        called_as = self.places[function].class_name if name == "__init__" else name
        for call in self.calls.get(called_as or "", ()):
            yield from (word.value for word in call.keywords if word.arg == parameter)
            if parameter in names[: len(call.args)]:
                yield call.args[names.index(parameter)]

    def aliases(self, chain: Chain, place: Place, depth: int = 0) -> Iterator[tuple[Chain, Place]]:
        """Yield a chain of names, and the aliases that assignments and arguments give it."""
        yield chain, place
        if depth >= _MAX_ALIAS_DEPTH:
            return
        head, home = chain[0], self.home_of(chain[0], place)
        for other in self._bindings.get((home or place.file, head), ()):
            if other and other[0] != head:
                yield from self.aliases((*other, *chain[1:]), place, depth + 1)
        for argument in self.arguments_for(home, head) if home else ():
            if other := chain_of(argument):
                yield from self.aliases((*other, *chain[1:]), self.places[argument], depth + 1)


def _bound_to(name: ast.Name, statement: ast.AST | None) -> Chain | None:
    match statement:
        case ast.Assign(value=value):
            return chain_of(value)
        case ast.For(iter=items, target=target) if target is name:
            if isinstance(items, ast.Call) and called_name(items) == "values":
                items = getattr(items.func, "value", items)
            chain = chain_of(items)
            return (*chain, ANY_KEY) if chain else None
    return None
