"""Where a walk starts: modules' globals and running functions' variables."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import NamedTuple

from ..core.atomic import MOVED_ON, Query, constant
from ..core.frames import (
    Site,
    globals_of,
    is_probe_file,
    is_user_file,
    live_frame,
    module_file,
    other_threads,
    outward,
    user_site,
)
from ..core.framework import FRAMEWORKS
from .referents import Referent, names_in, variables_of
from .sizes import Sizer
from .tally import Root

MAX_GLOBALS = 10_000
# These are vast, and the little that they keep for the job has observers of its own.
_UNSEARCHED = {*(framework.package for framework in FRAMEWORKS), "sympy", "scipy", "numpy", "jax"}
_UNSEARCHED |= {__name__.partition(".")[0], "sys", "builtins", "linecache", "importlib"}
_CODE = (type, FunctionType, BuiltinFunctionType, ModuleType, str, int, tuple, frozenset)


class _Call(NamedTuple):
    frame: Query
    code: CodeType
    users_line: Site | None  # the innermost on its stack, from this frame outward


def _calls(last_frames: list[FrameType]) -> list[_Call]:
    """The job's frames: the user's before the libraries', and the outermost first."""
    stacks = [
        [_Call(live_frame(frame), frame.f_code, user_site(frame)) for frame in outward(top)][::-1]
        for top in reversed(other_threads().values())
    ]
    stacks.append([_Call(constant(frame), frame.f_code, None) for frame in last_frames])
    jobs = (stack for stack in stacks if stack and not is_probe_file(stack[0].code.co_filename))
    calls = [call for stack in jobs for call in stack if not is_probe_file(call.code.co_filename)]
    return sorted(calls, key=lambda call: not is_user_file(call.code.co_filename))


def _globals(module: str, left_out: tuple[type, ...] = ()) -> list[Referent]:
    try:
        parts = names_in(globals_of(module), "", MAX_GLOBALS, left_out)
    except MOVED_ON:
        return []
    return [part for part in parts if not str(part.label).startswith("__")]


def roots(
    modules: list[str], last_frames: list[FrameType], sizers: list[Sizer], libraries: bool
) -> Iterator[tuple[Root, list[Referent]]]:
    """The longest-lived names first, so that a holder keeps its name from census to census."""
    for name in modules:
        yield Root(name, module_file(sys.modules.get(name))), _globals(name)
    for frame, code, line in _calls(last_frames):
        with contextlib.suppress(*MOVED_ON):  # the function has returned
            root = Root(f"{code.co_name}()", code.co_filename, called_from=line)
            yield root, variables_of(frame, code)
    for sizer in sizers:
        yield from sizer.roots()
    for name in list(sys.modules) if libraries else ():
        if name not in modules and name.partition(".")[0] not in _UNSEARCHED:
            data = _globals(name, _CODE)
            yield Root(name, None), [part._replace(label=f"{name}.{part.label}") for part in data]
