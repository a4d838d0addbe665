"""Find the statement that closes a reference cycle."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from mlwatch.recording.records import Cycle, Site
from mlwatch.source.program import Function, Program, called_name, chain_of
from mlwatch.source.stores import GROWING_METHODS, MAX_SITES

_GIVE_A_FRAME = ("exc_info", "exception", "_getframe", "currentframe", "stack")
Statement = ast.stmt | ast.expr


def _stored_values(program: Program, root: ast.AST | None) -> Iterator[tuple[Statement, ast.expr]]:
    for node in program.within(root, ast.Assign):
        yield node, node.value
    for call in program.within(root, ast.Call):
        if called_name(call) in GROWING_METHODS:
            yield from ((call, argument) for argument in call.args)


def _hands_on(program: Program, value: ast.expr, name: str) -> bool:
    """Return whether `value` contains the object `name` itself, not just its text or a field."""
    for node in (each for each in program.within(value, ast.Name) if each.id == name):
        parent = program.places[node].parent
        is_text = isinstance(parent, ast.FormattedValue) or (
            isinstance(parent, ast.Call) and called_name(parent) in ("str", "repr", "type")
        )
        if not is_text and not isinstance(parent, ast.Attribute):
            return True
    return False


def _keeping_a_frame(program: Program, function: Function) -> Iterator[Statement]:
    for handler in program.within(function, ast.ExceptHandler):
        stored = _stored_values(program, handler)
        yield from (node for node, value in stored if _hands_on(program, value, handler.name or ""))
    for node, value in _stored_values(program, function):
        if any(called_name(call) in _GIVE_A_FRAME for call in program.within(value, ast.Call)):
            yield node


def _keeping_self(program: Program, kind: ast.ClassDef) -> Iterator[Statement]:
    methods = {each.name for each in kind.body if isinstance(each, ast.FunctionDef)}
    for node, value in _stored_values(program, kind):
        bound = (
            each
            for each in program.within(value, ast.Attribute)
            if chain_of(each) == ("self", f".{each.attr}") and each.attr in methods
        )
        is_bound = any(getattr(program.places[b].parent, "func", None) is not b for b in bound)
        lambdas = program.within(value, ast.Lambda)
        captures = any(n.id == "self" for f in lambdas for n in program.within(f, ast.Name))
        if is_bound or captures or _hands_on(program, value, "self"):
            yield node


def _closing(program: Program, cycle: Cycle) -> list[Statement]:
    if cycle.through == "instance":
        kinds = (each for each in program.within(None, ast.ClassDef) if each.name == cycle.name)
        found = [node for kind in kinds for node in _keeping_self(program, kind)]
        return found or list(program.calls.get(cycle.name, ()))
    if cycle.through == "frame":
        functions = program.functions.get(cycle.name, ())
        return [node for function in functions for node in _keeping_a_frame(program, function)]
    return list(program.calls.get(cycle.name, ())) if cycle.through == "library" else []


def lines_closing(program: Program, cycle: Cycle) -> list[Site]:
    """Return the lines that close a reference cycle.

    Failing that, return where its objects are made, or where their function begins.
    """
    sites = list(dict.fromkeys(map(program.site, _closing(program, cycle))))
    if cycle.site:
        return [site for site in sites if site.file == cycle.site.file] or [cycle.site]
    return sites if len(sites) <= MAX_SITES else []
