"""Find the list, set or dict that a comprehension is still building, which has no name yet."""

from __future__ import annotations

import dis
import functools
import sys
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

from ..core.atomic import Query
from ..core.frames import FrameCopy, live_frame
from ..core.variables import Variables

UNNAMED = "<comprehension>"
MAX_CODE_BYTES = 20_000  # longer code takes too long to read
_OWN_FRAMES = ("<listcomp>", "<setcomp>", "<dictcomp>")
_BUILDS, _ADDS = ("BUILD_LIST", "BUILD_SET", "BUILD_MAP"), ("LIST_APPEND", "SET_ADD", "MAP_ADD")
_TIDYING = ("END_FOR", "POP_TOP", "POP_ITER", "SWAP", "EXTENDED_ARG", "JUMP_BACKWARD")
_STORES = ("STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_DEREF")


class Result(NamedTuple):
    name: str  # the variable that is going to get it
    function: str
    way: Query


class _Loop(NamedTuple):
    depth: int  # of the result, on the frame's stack
    offsets: range  # the instructions during which it is certain to be there


@functools.lru_cache(maxsize=32)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code)) if len(code.co_code) <= MAX_CODE_BYTES else []


def _loop_within(code: CodeType, start: int, end: int, depth: int) -> list[_Loop]:
    inside = [op for op in _instructions(code) if start <= op.offset < end]
    heads = [op.offset for op in inside if op.opname == "FOR_ITER"]
    adds = [op.offset for op in inside if op.opname in _ADDS]
    is_plain = heads and adds and not any(op.opname == "GET_ANEXT" for op in inside)
    return [_Loop(depth, range(heads[0], adds[-1] + 1))] if is_plain else []


def _inlined_loops(code: CodeType) -> list[_Loop]:
    """Find the comprehensions that are inlined in `code`, as they are from Python 3.12.

    Each has an exception handler, whose entry gives the depth of the stack.
    """
    entries = dis.Bytecode(code).exception_entries if _instructions(code) else []  # type: ignore[attr-defined,unused-ignore]
    ends = {entry.target: entry.end for entry in entries}  # a nested one splits it
    ops = [op for op in _instructions(code) if op.opname != "EXTENDED_ARG"]
    starts = {
        op.offset
        for op, following in zip(ops, ops[1:])
        if op.opname in _BUILDS and not op.arg and (following.opname, following.arg) == ("SWAP", 2)
    }
    return [
        loop
        for entry in entries
        if entry.start in starts
        for loop in _loop_within(code, entry.start, ends[entry.target], entry.depth - 1)
    ]


def _name_after(code: CodeType, offset: int) -> str:
    ops = _instructions(code)
    restored = {op.argval for op in ops if op.opname == "LOAD_FAST_AND_CLEAR"}
    for op in (each for each in ops if each.offset > offset and each.opname not in _TIDYING):
        if not op.opname.startswith(_STORES):
            break
        names = op.argval if type(op.argval) is tuple else (op.argval,)
        for name in names[: op.opname.count("STORE")]:
            if name not in restored:
                return str(name)
    return UNNAMED


def under_construction(frame: FrameCopy) -> Iterator[Result]:
    code, caller = frame.f_code, frame.f_back
    has_own_frame = code.co_name in _OWN_FRAMES
    if has_own_frame:
        loops = _loop_within(code, 0, len(code.co_code), 0)
    else:
        loops = _inlined_loops(code) if sys.version_info >= (3, 12) else []
    for depth, offsets in (loop for loop in loops if frame.f_lasti in loop.offsets):
        way = Variables(live_frame(frame), code).on_stack(depth, offsets)
        if has_own_frame and caller:
            yield Result(_name_after(caller.f_code, caller.f_lasti), caller.f_code.co_name, way)
        else:
            yield Result(_name_after(code, offsets[-1]), code.co_name, way)
