"""Record every thread's stack at one instant, with what each one is waiting for."""

from __future__ import annotations

import dis
import functools
import time
from collections.abc import Generator
from itertools import takewhile
from types import CodeType
from typing import Any

from ..core.atomic import MOVED_ON, ask, instance_field, read
from ..core.context import Context
from ..core.frames import (
    FrameCopy,
    globals_of,
    imported,
    is_probe_file,
    is_user_file,
    line_mentions,
    other_threads,
    outward,
)
from ..core.framework import frameworks_in_use
from ..core.peers import Request
from ..wire import Message
from .phases import read_library_frame, read_stack

MAX_THREADS, MAX_DEPTH = 400, 120
# By the end of a file's path: what is waited for, and in which functions. None means all.
_LIBRARY_WAITS = (
    (("/queue.py", "/queues.py"), ("get", "put", "join"), "queue"),
    (("/threading.py", "/process.py"), ("join",), "thread"),
    (("/futures/_base.py", "/pool.py"), ("result", "wait", "as_completed", "get", "map"), "thread"),
    (("/threading.py", "/synchronize.py"), ("acquire", "__enter__"), "lock"),
    (("/threading.py", "/synchronize.py"), ("wait", "wait_for"), "event"),
    (("/multiprocessing/connection.py",), ("recv", "recv_bytes", "send", "send_bytes"), "pipe"),
    (("/http/client.py",), None, "reply"),
    (("/subprocess.py",), None, "child"),
    (("/selectors.py", "/socket.py", "/connection.py", "/pdb.py", "/poll.py"), None, "outside"),
)
_OUTSIDE = "input stdin recv recv_into accept select poll readline pause waitpid run_forever"
_WORDS = (
    (frozenset({"acquire"}), "lock"),
    (frozenset({"sleep"}), "sleep"),
    (frozenset({*_OUTSIDE.split(), "run_until_complete"}), "outside"),
    (frozenset({"wait"}), "event"),
)
_FEEDING = frozenset({"put", "put_nowait", "send", "notify", "notify_all", "set_result"})
_ENTERING = ("SETUP_WITH", "BEFORE_WITH")


@functools.lru_cache(maxsize=64)
def _enters_a_block(code: CodeType, offset: int) -> bool:
    """Return whether the instruction at `offset` enters a `with` block.

    A thread that stands there is waiting for a lock: anything else would have its own frame.
    """
    so_far = [op.opname for op in dis.get_instructions(code) if op.offset <= offset]
    return bool(so_far) and (so_far[-1] in _ENTERING or so_far[-2:-1] == ["LOAD_SPECIAL"])


def _wait_in(code: CodeType) -> str | None:
    reading = read_library_frame(code.co_filename, code.co_name)
    if reading.waiting and "c10d_logger" not in code.co_filename:
        return "collective"
    if reading.phase in ("backward", "input") and code.co_name != "_worker_loop":
        return "backward" if reading.phase == "backward" else "loader"
    for files, functions, waits in _LIBRARY_WAITS:
        if code.co_filename.endswith(files) and (functions is None or code.co_name in functions):
            return waits
    return None


def wait_of(top: FrameCopy) -> tuple[str | None, str]:
    """Return what a thread waits for, or None, and the library function that it waits in."""
    inner = takewhile(lambda frame: not is_user_file(frame.f_code.co_filename), outward(top))
    for code in reversed([frame.f_code for frame in inner]):
        if not is_probe_file(code.co_filename) and (waits := _wait_in(code)):
            return waits, code.co_name
    if _enters_a_block(top.f_code, top.f_lasti):
        return "lock", ""
    mentioned = (waits for words, waits in _WORDS if line_mentions(top.f_code, top.f_lasti, words))
    return next(mentioned, None), ""


def _name_of(thread: int) -> str:
    try:
        known = ask(dict.get, ask(dict.get, globals_of("threading"), "_active"), thread)
        name = read(ask(str.__str__, instance_field(known, "_name")))
    except MOVED_ON:
        return f"Thread {thread}"
    return str(name[:100])


def frames_json(frames: list[tuple[CodeType, int | None]]) -> list[dict[str, Any]]:
    """Turn a stack into JSON, outermost first, less the probe's frames and a deep one's middle."""
    own = [(code, line) for code, line in frames if not is_probe_file(code.co_filename)]
    kept = own if len(own) <= MAX_DEPTH else own[: MAX_DEPTH // 2] + own[-MAX_DEPTH // 2 :]
    return [
        {
            "file": code.co_filename,
            "line": line or code.co_firstlineno,
            "function": code.co_name,
            "is_user": is_user_file(code.co_filename),
        }
        for code, line in kept
    ]


def _thread_json(thread: int, top: FrameCopy, *, leads: bool, is_training: bool) -> dict[str, Any]:
    stack, (waits, function) = [*outward(top)][::-1], wait_of(top)
    users = (frame.f_code for frame in stack if is_user_file(frame.f_code.co_filename))
    return {
        "name": _name_of(thread),
        "frames": frames_json([(frame.f_code, frame.f_lineno) for frame in stack]),
        "waits": waits,
        "inside": function,
        "phase": read_stack(top, is_training=is_training).phase,
        "leads": leads,
        "feeds": any(not _FEEDING.isdisjoint(code.co_names) for code in users),
    }


def record_stacks(context: Context, why: str, *extra: dict[str, Any]) -> None:
    """Record the stacks of the job's threads, plus `extra` ones that the caller has described."""
    tops, threading = other_threads(), imported("threading")
    main = threading.main_thread().ident if threading else next(reversed(tops), None)
    lead = context.steps.thread if context.steps.thread in tops else main
    jobs = [
        t for t, top in tops.items() if not is_probe_file([*outward(top)][-1].f_code.co_filename)
    ]
    jobs.reverse()  # the oldest first
    order = sorted(jobs, key=lambda thread: (thread != lead, thread != main))
    threads = [
        _thread_json(t, tops[t], leads=t == lead, is_training=context.steps.is_training)
        for t in order[:MAX_THREADS]
    ]
    for described, thread in zip(threads, order):
        described["is_main"] = thread == main
    calls = (framework.last_collective() for framework in frameworks_in_use())
    context.outbox.record(
        "Stacks",
        why=why,
        threads=[*extra, *threads],
        cpu_s=time.process_time(),
        last_collective=next(filter(None, calls), None),
    )


def read_stacks(context: Context, request: Request) -> Generator[float, None, Message]:
    """Record the stacks, and reply with the rank that the framework gives this process, if any."""
    record_stacks(context, request.text("why")[:20])
    yield from ()
    groups = (framework.rank_and_world_size() for framework in frameworks_in_use())
    return {"rank": next((group[0] for group in groups if group), None)}
