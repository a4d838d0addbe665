"""Check in the source that a holder's tapes never reach `gradient`.

Waiting is no proof: a tape may be meant to span a thousand steps. So every read of the holder's
name is followed to its end. Names are matched across all files whatever their scope, and a use
that is not understood counts against the proof, so mistakes fall on the side of refusing.
"""

from __future__ import annotations

import ast
import os

from mlwatch.recording.records import Holder
from mlwatch.source.program import (
    Function,
    Program,
    called_name,
    chain_of,
    parameters_of,
    split_path,
)
from mlwatch.source.stores import GROWING_METHODS

_DIFFERENTIATING = {
    *("backward", "manual_backward", "grad", "gradient", "gradients", "jacobian"),
    *("batch_jacobian", "minimize", "compute_gradients", "watch", "__enter__", "enter_context"),
}
# What comes out of these has no graph.
_PLAIN_RESULTS = {
    *("item", "tolist", "numpy", "detach", "size", "numel", "dim", "keys", "clear", "shape"),
    *("dtype", "ndim", "format"),
}
_CONSUMERS = {
    *("print", "float", "int", "bool", "str", "repr", "len", "format", "isinstance", "type"),
    *("debug", "info", "warning", "error", "add_scalar", "add_scalars", "set_postfix", "write"),
    *("set_description", "isnan", "isfinite", "plot", "dump", "dumps", "save", "stop_gradient"),
}
_PASSING = {
    *("sum", "min", "max", "abs", "round", "sorted", "reversed", "list", "tuple", "dict", "set"),
    *("zip", "enumerate", "iter", "next", "any", "all", "deque"),
}
_NUMERIC_MODULES = {"torch", "tf", "np", "numpy", "tensorflow", "math", "statistics", "random", "F"}
_RECORD_MAKERS = {"namedtuple", "NamedTuple", "SimpleNamespace", "Namespace", "make_dataclass"}
_REFLECTION = {"globals", "locals", "eval", "exec"}


class _Doubt(Exception):
    def __init__(self, node: ast.AST, why: str) -> None:
        self.node, self.why = node, why


def _name_of(target: ast.AST) -> str | None:
    """The last variable or attribute in a target such as self.history['loss']."""
    chain = chain_of(target) or ()
    return next((part.lstrip(".") for part in reversed(chain) if part[0] != "["), None)


def _names_defined(node: ast.AST) -> list[str]:
    match node:
        case (
            ast.Attribute(attr=name, ctx=ast.Store())
            | ast.AnnAssign(target=ast.Name(id=name))
            | ast.FunctionDef(name=name)
        ):
            return [name]
        case ast.Call() if called_name(node) in _RECORD_MAKERS:
            texts = (str(each.value) for each in ast.walk(node) if isinstance(each, ast.Constant))
            fields = [word for text in texts for word in text.replace(",", " ").split()]
            return [*fields, *(word.arg or "" for word in node.keywords)]
    return []


class _Flow:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._names: set[tuple[str, Function | None]] = set()
        self._followed: set[ast.AST] = set()
        self.waiting: list[ast.AST] = []
        # A field or method of the user's may hold a tape, whatever it is called.
        self._own_names = {name for node in program.places for name in _names_defined(node)}

    def taint(self, name: str, home: Function | None = None) -> None:
        """Follow every read of a name: a variable of `home`, or else any global or attribute."""
        if (name, home) in self._names:
            return
        self._names.add((name, home))
        for node, place in self._program.places.items():
            if isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load):
                if self._program.home_of(name, place) is home:
                    self.waiting.append(node)
            elif home is not None:
                continue
            elif isinstance(node, ast.Attribute) and node.attr == name:
                if isinstance(node.ctx, ast.Load):
                    self.waiting.append(node)
            elif isinstance(node, ast.alias) and node.name == name and node.asname:
                self.taint(node.asname)

    def into(self, target: ast.AST) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            for each in target.elts:
                self.into(each)
            return
        target = target.value if isinstance(target, ast.Starred) else target
        chain, place = chain_of(target), self._program.places[target]
        if chain is None:
            raise _Doubt(target, "it is stored where mlwatch cannot follow it")
        # Storing into a variable's contents also stores into whatever that is an alias of.
        aliases = [(chain, place)] if _is_rebinding(target) else self._program.aliases(chain, place)
        for alias, where in aliases:
            attributes = [part[1:] for part in alias if part.startswith(".")]
            if attributes:
                self.taint(attributes[-1])
            else:
                self.taint(alias[0], self._program.home_of(alias[0], where))

    def follow(self, node: ast.AST) -> None:
        """Follow one use of `node`, which may carry the graph, and queue what carries it next."""
        if node in self._followed:
            return
        self._followed.add(node)
        parent = self._program.places[node].parent
        match parent:
            case ast.Attribute(attr=name) if name in _DIFFERENTIATING:
                raise _Doubt(parent, f"it reaches {name}")
            case ast.Attribute(attr=name) if name in _PLAIN_RESULTS - self._own_names:
                pass
            case ast.Call(func=function) if function is not node:
                self._passed(node, parent)
            case ast.Call(func=ast.Attribute(attr=name)):
                self._method_called(name, parent)
            case ast.keyword() | ast.Starred() if isinstance(
                self._program.places[parent].parent, ast.Call
            ):
                call = self._program.places[parent].parent
                assert isinstance(call, ast.Call)
                self._passed(parent, call)
            case ast.Assign(targets=targets) if node is parent.value:
                for target in targets:
                    self.into(target)
            case ast.AugAssign() | ast.AnnAssign() | ast.For() | ast.comprehension() if (
                node is not parent.target
            ):
                self.into(parent.target)
            case ast.NamedExpr():
                self.into(parent.target)
                self.waiting.append(parent)
            case ast.Return() | ast.Yield() | ast.YieldFrom():
                self._returned(parent)
            case ast.withitem():
                raise _Doubt(node, "it is entered again, to record more")
            case ast.Compare() | ast.FormattedValue() | ast.Slice():
                pass
            case ast.Lambda() if self._is_sort_key(parent):
                pass
            case ast.Call() | ast.Lambda() | ast.Match() | ast.arguments():
                raise _Doubt(node, "it is used in a way that mlwatch cannot follow")
            case ast.expr():
                self.waiting.append(parent)

    def _is_sort_key(self, function: ast.Lambda) -> bool:
        parent = self._program.places[function].parent
        return isinstance(parent, ast.keyword) and parent.arg == "key"

    def _method_called(self, name: str, call: ast.Call) -> None:
        # It may be an object of the user's that has the graph inside, or a callback may get it.
        for function in self._program.functions.get(name, ()):
            self._taint_parameters(function, parameters_of(function)[:1])
        self._taint_lambdas(call)
        self.waiting.append(call)

    def _taint_parameters(self, function: Function, names: list[str]) -> None:
        for name in names:
            self.taint(name, function)

    def _taint_lambdas(self, call: ast.Call) -> None:
        for each in (*call.args, *(word.value for word in call.keywords)):
            if isinstance(each, ast.Lambda):
                self._taint_parameters(each, parameters_of(each))

    def _passed(self, argument: ast.AST, call: ast.Call) -> None:
        name, chain = called_name(call), chain_of(call.func) or ("",)
        functions = self._program.functions.get(name, ())
        if name in _DIFFERENTIATING:
            raise _Doubt(call, f"it reaches {name}")
        for function in functions:
            every = [each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)]
            given = [p for p in every if argument in [*self._program.arguments_for(function, p)]]
            self._taint_parameters(function, given or every)
        if name in GROWING_METHODS and isinstance(call.func, ast.Attribute) and not functions:
            self.into(call.func.value)
            self.waiting.append(call)
        elif (len(chain) == 1 and name in _PASSING) or (
            len(chain) > 1 and chain[0] in _NUMERIC_MODULES
        ):
            self._taint_lambdas(call)
            self.waiting.append(call)
        elif not functions and name not in _CONSUMERS:
            raise _Doubt(
                call, f"it is passed to {name or 'a call'}, which may use it for a gradient"
            )

    def _returned(self, statement: ast.AST) -> None:
        place = self._program.places[statement]
        name, function = place.function_name, place.function
        calls = self._program.calls.get(name, [])
        decorators = [_name_of(each) for each in getattr(function, "decorator_list", ())]
        if "property" in decorators:
            self.taint(name)
        elif not calls or name in (
            "forward",
            "call",
            "training_step",
            "train_step",
            "compute_loss",
        ):
            raise _Doubt(statement, f"{name} returns it to a caller that mlwatch cannot see")
        else:
            self.waiting += calls
            self._doubt_if_passed_around(name, statement)

    def _doubt_if_passed_around(self, name: str, statement: ast.AST) -> None:
        for node, place in self._program.places.items():
            is_read = isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load)
            if (
                is_read
                and _name_of(node) == name
                and getattr(place.parent, "func", None) is not node
            ):
                raise _Doubt(statement, f"{name} returns it, and is itself handed to other code")


def _is_rebinding(target: ast.AST) -> bool:
    return isinstance(target, ast.Name) and isinstance(target.ctx, ast.Store)


def _reflective_reads(program: Program, holder: Holder) -> list[ast.AST]:
    """Return the nodes that may reach the holder without writing its name, as `vars()` does."""
    files = {p.file for p in program.places.values() if p.class_name in holder.owner} | {
        holder.file
    }
    last = _holder_name(holder)
    found: list[ast.AST] = []
    for node, place in program.places.items():
        # A notebook's variables have no file: they belong to all of its cells.
        if place.file not in files and holder.file is not None:
            continue
        match node:
            case ast.Call(func=ast.Name(id=name)) if name in _REFLECTION:
                found.append(node)
            case ast.Call(func=ast.Name(id="getattr"), args=[_, ast.Constant(value=key), *_]):
                found += [node] if key == last else []
            case (
                ast.Call(func=ast.Name(id="getattr" | "vars"), args=[subject, *_])
                | ast.Attribute(value=subject, attr="__dict__")
                | ast.Call(func=ast.Attribute(value=subject, attr="buffers" | "named_buffers"))
            ) if _name_of(subject) in ("self", *(p.lstrip(".") for p in split_path(holder.path))):
                found.append(node)
    return found


def _assigned_to(program: Program, name: str) -> list[ast.expr]:
    """Other names for the holder itself, as `shared` is after `self.losses = shared`."""
    return [
        node.value
        for node in program.places
        if isinstance(node, ast.Assign)
        and chain_of(node.value)
        and any(not isinstance(t, ast.Subscript) and _name_of(t) == name for t in node.targets)
    ]


def _holder_name(holder: Holder) -> str:
    return next(part for part in reversed(split_path(holder.path)) if part[0] != "[").lstrip(".")


def _hides_code(program: Program, name: str) -> bool:
    """Return whether a notebook magic may hide a use of `name`, or a gradient.

    IPython turns a line under a magic, such as %%time, into a string.
    """
    calls = (
        c for kind in ("run_line_magic", "run_cell_magic") for c in program.calls.get(kind, ())
    )
    texts = (str(a.value) for call in calls for a in call.args if isinstance(a, ast.Constant))
    return any(word in text for text in texts for word in (name, "backward", "grad"))


def why_still_needed(program: Program, holder: Holder) -> str | None:
    """Return why the holder may still be needed for a gradient, or None if no use leads to one."""
    if program.unreadable:
        file = os.path.basename(min(program.unreadable))
        return f"{file} cannot be read as the job loaded it, so its uses cannot be checked"
    name, flow = _holder_name(holder), _Flow(program)
    if _hides_code(program, name):
        return "code under a notebook's % magic cannot be checked"
    named_parts = [part for part in split_path(holder.path) if part[0] != "["]
    if not any(_name_of(node) == name for node in program.places if isinstance(node, ast.expr)):
        return "it belongs to a library, whose uses of it cannot be checked"
    is_attribute = len(named_parts) > 1 and not named_parts[-2].startswith(".<")
    user_classes = {place.class_name for place in program.places.values()}
    if is_attribute and not {*holder.owner} & {*user_classes, "SimpleNamespace", "Namespace"}:
        return "it belongs to a library's object, whose uses of it cannot be checked"
    try:
        if not is_attribute:
            homes = {f for functions in program.functions.values() for f in functions}
            for home in homes:
                if len(named_parts) > 1 or f"{getattr(home, 'name', '')}()" == holder.scope:
                    flow.taint(name, home)
        if is_attribute or not holder.scope.endswith("()"):
            flow.taint(name)
        for source in _assigned_to(program, name):
            flow.into(source)
        flow.waiting += _reflective_reads(program, holder)
        while flow.waiting:
            flow.follow(flow.waiting.pop())
    except _Doubt as doubt:
        file = os.path.basename(program.places[doubt.node].file)
        return f"{doubt.why} at {file}:{getattr(doubt.node, 'lineno', '?')}"
    return None
