"""Find the loops that a frame is in, and their iterators, which only the frame's stack holds."""

from __future__ import annotations

import dis
import functools
import sys
from types import CodeType, FrameType
from typing import Any, NamedTuple

from .atomic import constant, read
from .variables import Variables

MAX_CODE_BYTES = 20_000  # longer code takes too long to read
_SUSPENDABLE = 0x20 | 0x80 | 0x200  # their stacks begin in another way
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_ALWAYS_JUMPS = ("JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
# From Python 3.15, a loop keeps an index above its iterator, or above its list or tuple.
_LOOP_SLOTS = 2 if sys.version_info >= (3, 15) else 1


class Loop(NamedTuple):
    start: int
    slot: int | None = None  # of its iterator. None for a `while`, or where that is not certain.
    variable: str = ""
    counts_from_one: bool = False


class _Layout(NamedTuple):
    instructions: list[dis.Instruction]
    depths: dict[int, int]  # of the stack, before each instruction that needs no exception


@functools.lru_cache(maxsize=64)
def _layout(code: CodeType) -> _Layout:
    instructions = list(dis.get_instructions(code))
    places = {op.offset: index for index, op in enumerate(instructions)}
    depths: dict[int, int] = {}
    waiting = [] if code.co_flags & _SUSPENDABLE else [(0, 0)]
    while waiting:
        index, depth = waiting.pop()
        op = instructions[index]
        if op.offset in depths:
            if depths[op.offset] != depth:
                return _Layout(instructions, {})
            continue
        depths[op.offset] = depth
        if op.opcode in _JUMPS:
            effect = dis.stack_effect(op.opcode, op.arg, jump=True)
            waiting.append((places[op.argval], depth + effect))
        if op.opname not in (*_ALWAYS_JUMPS, *_ENDS) and index + 1 < len(instructions):
            waiting.append((index + 1, depth + dis.stack_effect(op.opcode, op.arg, jump=False)))
    return _Layout(instructions, depths)


def _is_one(op: dis.Instruction) -> bool:
    return op.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and op.argval == 1


def _counts_from_one(before: list[dis.Instruction]) -> bool:
    """Return whether the instructions before a loop make a range that counts from 1.

    `range(1, 11)` and `range(start, epochs + 1)` do, and `range(last + 1, epochs)` does not.
    """
    ops = [op for op in before[-24:] if op.opname not in ("PUSH_NULL", "PRECALL")]
    starts = [index for index, op in enumerate(ops) if op.argval in ("range", "trange")]
    ops = ops[starts[-1] + 1 :] if starts else []
    if ops and _is_one(ops[0]):
        return True
    return any(
        _is_one(one)
        and (add.opname == "BINARY_ADD" or add.argrepr == "+")
        and "CALL" in call.opname
        for one, add, call in zip(ops, ops[1:], ops[2:])
    )


@functools.lru_cache(maxsize=256)
def loops_at(code: CodeType, offset: int) -> tuple[Loop, ...]:
    """Return the loops around the call that is running at `offset`, outermost first."""
    if len(code.co_code) > MAX_CODE_BYTES:
        return (Loop(0),)
    instructions, depths = _layout(code)
    ops = [op for op in instructions if op.opname != "EXTENDED_ARG"]
    current = [op for op in ops if op.offset <= offset][-1]
    # What lies beneath the call's result is sure to be alive.
    alive = 0
    if current.offset in depths and current.opcode not in _JUMPS:
        alive = depths[current.offset] + min(dis.stack_effect(current.opcode, current.arg), 0)
    loops: dict[int, Loop] = {}
    backward = (op for op in ops if op.opcode in _JUMPS and op.argval <= offset < op.offset)
    for jump in backward:
        index = next(number for number, op in enumerate(ops) if op.offset >= jump.argval)
        head, store = ops[index], ops[index + 1]
        if head.opname == "FOR_ITER":
            slot = depths.get(head.offset, 0) - _LOOP_SLOTS
            name = store.argval[0] if type(store.argval) is tuple else store.argval
            variable = str(name) if store.opname.startswith("STORE") else ""
            is_sure = 0 <= slot < alive
            loop = Loop(head.offset, slot if is_sure else None, variable)
            loops[head.offset] = loop._replace(counts_from_one=_counts_from_one(ops[:index]))
        elif jump.offset in depths or not depths:  # a handler's way back in is no loop
            loops[head.offset] = Loop(head.offset)
    return tuple(loop for _, loop in sorted(loops.items()))


def iterator_of(frame: FrameType, loop: Loop) -> Any:
    """Return the iterator of a `for` loop in `frame`, or None if it cannot be found.

    The frame must belong to the calling thread, so that it stands still meanwhile.
    """
    if loop.slot is None:
        return None
    at = range(frame.f_lasti, frame.f_lasti + 1)
    return read(Variables(constant(frame), frame.f_code).on_stack(loop.slot, at))
