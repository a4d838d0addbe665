"""Find the statements that put things into a holder.

Allocation profilers name the line that made the memory. The line to edit is the one that keeps it.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from mlwatch.recording.records import Holder, Site
from mlwatch.source.program import ANY_KEY, Chain, Place, Program, called_name, chain_of, split_path

GROWING_METHODS = {
    *("append", "appendleft", "extend", "extendleft", "insert", "add", "update"),
    *("setdefault", "put", "put_nowait", "add_module"),
}
_GROWING_FUNCTIONS = {"heappush", "insort", "setattr"}
_BUILT_IN = {"list", "dict", "set", "deque", "defaultdict", "OrderedDict", "tuple"}
_NEW_FIGURE = ("figure", "subplots", "subplot_mosaic")
MAX_SITES = 4
_ONLY_FED = 1


class _Store(NamedTuple):
    chain: Chain
    # `feed`: a call on the thing, with arguments. A library's object may keep them.
    how: Literal["grow", "carry", "assign", "feed"]
    node: ast.stmt | ast.expr


def is_fresh(value: ast.AST | None) -> bool:
    """Whether a value starts a holder anew, as [], 0.0 or x.detach() do."""
    match value:
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            return all(map(is_fresh, items))
        case ast.Dict(values=items):
            return all(map(is_fresh, items))
        case ast.Call():
            return called_name(value) in (
                *_BUILT_IN,
                "detach",
                "item",
                "zeros",
                "zeros_like",
                "ones",
            )
    return value is None or isinstance(value, ast.Constant)


def _assignments(target: ast.expr, value: ast.expr | None, node: ast.stmt) -> Iterator[_Store]:
    if isinstance(target, ast.Tuple | ast.List):
        paired = isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts)
        for index, each in enumerate(target.elts):
            part = value.elts[index] if paired and isinstance(value, ast.Tuple) else value
            yield from _assignments(each, part, node)
        return
    chain = chain_of(target)
    if chain is None:
        return
    if isinstance(target, ast.Subscript):
        yield _Store(chain[:-1], "grow", node)
    if isinstance(node, ast.AugAssign):
        yield _Store(chain, "carry", node)
    elif value is not None and not is_fresh(value):
        carries = any(chain_of(part) == chain for part in ast.walk(value))
        yield _Store(chain, "carry" if carries else "assign", node)


def _calls(call: ast.Call) -> Iterator[_Store]:
    name = called_name(call)
    receiver = call.func.value if isinstance(call.func, ast.Attribute) else None
    chain = chain_of(receiver) if receiver else None
    if name in _GROWING_FUNCTIONS and call.args and (first := chain_of(call.args[0])):
        yield _Store(first, "grow", call)
    if not (call.args or call.keywords):
        return
    if chain and name in GROWING_METHODS:
        yield _Store(chain, "grow", call)
    elif chain and name.endswith("_") and not name.endswith("__"):
        yield _Store(chain, "carry", call)  # one of PyTorch's in-place methods
    elif fed := chain or chain_of(call.func):
        yield _Store(fed, "feed", call)
    # x.mul_(a).add_(b) changes x.
    while isinstance(receiver, ast.Call) and called_name(receiver).endswith("_"):
        receiver = getattr(receiver.func, "value", None)
        if receiver and (inner := chain_of(receiver)):
            yield _Store(inner, "carry", call)


def _stores(program: Program) -> Iterator[_Store]:
    for node in list(program.places):
        match node:
            case ast.Assign(targets=targets, value=value):
                for target in targets:
                    yield from _assignments(target, value, node)
            case (
                ast.AugAssign(target=target, value=given)
                | ast.AnnAssign(target=target, value=given)
            ):
                yield from _assignments(target, given, node)
            case ast.Call():
                yield from _calls(node)


def _same(written: str, actual: str) -> bool:
    return written == actual or (written == ANY_KEY and actual.startswith("["))


def match_of(program: Program, chain: Chain, place: Place, path: Chain, holder: Holder) -> int:
    """Score how much of a chain of names in the source is known to be the holder's path.

    A score of 0 means that it is something else.
    """
    head, *tail = chain
    if len(chain) > len(path) or not all(map(_same, tail[::-1], path[::-1])):
        # It may reach the holder by a longer way round than the census did.
        return int(len(chain) > len(path) > 1 and path[-1][0] == "." and chain[-1] == path[-1])
    reached, home = path[: len(path) - len(tail)], program.home_of(head, place)
    if reached == (head,) and head != "self":
        scope = f"{getattr(home, 'name', '<lambda>')}()" if home else None
        is_global = scope is None and not holder.scope.endswith("()")
        if is_global or (scope == holder.scope and place.file == holder.file):
            return 2 * len(chain) + (place.file == holder.file)
    if reached[-1] == f".{head}" and reached[-2:-1] in ((".<closure>",), (".<locals>",)):
        return 2 * len(chain) if home else 0
    attributes = [part for part in tail if part.startswith(".")]
    if head in ("self", "cls") and len(attributes) == 1 and _owned_directly(path, holder):
        return 2 * len(chain) if place.class_name in holder.owner or "type" in holder.owner else 0
    return len(attributes)


def _owned_directly(path: Chain, holder: Holder) -> bool:
    return bool(holder.owner) and not any(
        p.startswith(".") for p in split_path(holder.path)[len(path) :]
    )


def _special_sites(program: Program, path: Chain) -> list[ast.stmt | ast.expr]:
    """Return the lines that make a library fill this holder on the user's behalf."""
    last = next((part for part in reversed(path) if not part.startswith("[")), "")
    if last == ".<cache>":
        functions = program.functions.get(path[path.index(last) - 1].lstrip("."), ())
        return [each for f in functions for each in getattr(f, "decorator_list", ())[:1]]
    if path[-2:] == (".Gcf", ".figs"):
        return [call for name in _NEW_FIGURE for call in program.calls.get(name, ())]
    if path[0] == "logging" and last == ".handlers":
        return list(program.calls.get("addHandler", ()))
    if last == ".<waiting>" and path[-2] == "._work_queue":
        return list(program.calls.get("submit", ()))
    if last.endswith("_hooks"):
        words = last.strip("._").removesuffix("s").split("_")
        names = [n for n in program.calls if n.startswith("register") and n.endswith("hook")]
        exact = [
            n for n in names if all(w in n for w in words) and ("pre" in n) == ("pre" in words)
        ]
        return [call for name in exact or names for call in program.calls[name]]
    return []


class _Rank(NamedTuple):
    repeats: bool  # it is not in code that runs once
    fit: int
    strength: int
    seen_running: bool
    in_loop: bool


def _fit(store: _Store, holder: Holder, *, exact: bool) -> int:
    """Score how well this way of storing suits the holder's type, with 0 for not at all."""
    if store.how == "feed":
        return _ONLY_FED if not (exact and holder.type in _BUILT_IN) else 0
    if store.how == "assign":
        return 2 if exact else 0
    return 3


def _strength(program: Program, store: _Store, path: Chain, holder: Holder) -> int:
    place = program.places[store.node]
    # Binding a variable anew leaves what it was an alias of unchanged.
    rebinds = isinstance(store.node, ast.Assign) and store.how != "grow" and len(store.chain) == 1
    aliases = [(store.chain, place)] if rebinds else program.aliases(store.chain, place)
    return min(max(match_of(program, *alias, path, holder) for alias in aliases), 2)


def _candidates(program: Program, holder: Holder) -> list[tuple[ast.stmt | ast.expr, int, int]]:
    path = split_path(holder.path)
    if special := _special_sites(program, path):
        return [(node, 3, 2) for node in special]
    stores = list(_stores(program))
    # Where the user's code never names the holder itself, it may name an object above it.
    for length in range(len(path), 0, -1):
        found = [
            (store.node, fit, strength)
            for store in stores
            if (fit := _fit(store, holder, exact=length == len(path)))
            and (strength := _strength(program, store, path[:length], holder))
            and repeats(program.places[store.node])
        ]
        if found:
            return found
    return []


def repeats(place: Place) -> bool:
    return place.in_loop or place.function_name not in ("__init__", "<module>")


def stores_into(program: Program, holder: Holder, running: Counter[Site]) -> list[Site]:
    """Return the lines most likely to fill a holder, all equally well supported.

    `running` says where the job has been seen to run.
    """
    seen_in = {(site.file, site.function) for site in running}
    ranks = {}
    for node, fit, strength in _candidates(program, holder):
        place = program.places[node]
        seen = (place.file, place.function_name) in seen_in
        ranks[node] = _Rank(repeats(place), fit, strength, seen, place.in_loop)
    if not ranks:
        return []
    best = max(ranks.values())
    sites = {program.site(node) for node, rank in ranks.items() if rank == best}
    # With many candidates, any choice would be a guess.
    if len(sites) > (1 if best.fit == _ONLY_FED else MAX_SITES):
        return []
    return sorted(sites, key=lambda site: (-running[site], site.file, site.line))
