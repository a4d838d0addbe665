"""Read the job's stacks without disturbing them, and tell its own code from its libraries'."""

from __future__ import annotations

import _thread
import dis
import functools
import gc
import operator
import os
import sys
from collections.abc import Iterator
from types import CodeType, FrameType, ModuleType
from typing import Any

from .bootstrap import FILE_PREFIX

Site = tuple[str, int, str]  # file, line, function
_MODULE_GLOBALS = vars(ModuleType)["__dict__"]
_OPTIMIZED = 0x1
_OWN_REFERENCES = 3  # the frame's, a variable's, and the argument's
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_LIBRARY_MARKS = ("site-packages", "dist-packages", "__autograph_generated", "torchinductor_")
# These count as libraries even when run from a checkout.
_LIBRARIES = (
    *("torch", "tensorflow", "keras", "tf_keras", "numpy", "transformers", "accelerate"),
    *("lightning", "pytorch_lightning", "mlwatch"),
)
_is_user_file: dict[str, bool] = {}


def _classify(file: str) -> bool:
    if file.startswith("<"):
        typed_in = file == "<string>" and sys.argv[:1] == ["-c"]
        return typed_in or file.startswith(("<stdin", "<ipython-input", "<python-input"))
    if file == module_file(sys.modules.get("__main__")):
        return True
    if file.startswith(_STANDARD_LIBRARY) or any(mark in file for mark in _LIBRARY_MARKS):
        return False
    homes = (module_file(sys.modules.get(name)) for name in _LIBRARIES)
    return not any(home and file.startswith(os.path.dirname(home) + os.sep) for home in homes)


def is_user_file(file: str) -> bool:
    known = _is_user_file.get(file)
    if known is None:
        if len(_is_user_file) > 20_000:
            _is_user_file.clear()
        known = _is_user_file[file] = _classify(file)
    return known


def is_probe_file(file: str) -> bool:
    return file.startswith(FILE_PREFIX)


def namespace(module: object) -> dict[str, Any]:
    """A module's globals. Plain attribute access would make a lazy module load itself."""
    if not issubclass(type(module), ModuleType):
        return {}
    found: dict[str, Any] = _MODULE_GLOBALS.__get__(module)
    return found


def module_file(module: object) -> str | None:
    file = namespace(module).get("__file__")
    return file if type(file) is str else None


def imported(name: str) -> Any:
    """A module that the job has finished importing, or None."""
    for part in (name.partition(".")[0], name):
        module = sys.modules.get(part)
        if module is None or getattr(namespace(module).get("__spec__"), "_initializing", False):
            return None
    return module


def outward(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def site_of(frame: FrameType) -> Site:
    code = frame.f_code
    return code.co_filename, frame.f_lineno or code.co_firstlineno, code.co_name


def user_frame(frame: FrameType | None = None) -> FrameType | None:
    """The innermost frame of the user's own code, from `frame` or from the caller outward."""
    frame = frame or sys._getframe(1)
    while frame is not None and not is_user_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def user_site(frame: FrameType | None = None) -> Site | None:
    found = user_frame(frame)
    return site_of(found) if found else None


def own_user_frames() -> list[FrameType]:
    """The user's frames in the calling thread, innermost first."""
    return [f for f in outward(sys._getframe(1)) if is_user_file(f.f_code.co_filename)]


def user_stack(frame: FrameType | None) -> list[Site]:
    """Outermost first."""
    return [site_of(f) for f in outward(frame) if is_user_file(f.f_code.co_filename)][::-1]


@functools.lru_cache(maxsize=256)
def line_mentions(code: CodeType, offset: int, words: frozenset[str]) -> bool:
    """Whether the line that is running has used one of these names so far."""
    if words.isdisjoint(code.co_names):
        return False
    start = max((first for first, _ in dis.findlinestarts(code) if first <= offset), default=0)
    on_line = (each for each in dis.get_instructions(code) if start <= each.offset <= offset)
    return any(type(each.argval) is str and each.argval in words for each in on_line)


def site_json(site: Site | None) -> dict[str, Any] | None:
    return None if site is None else {"file": site[0], "line": site[1], "function": site[2]}


def other_threads() -> dict[int, FrameType]:
    """The top frame of every thread but the caller's."""
    if sys.version_info[:2] == (3, 11) and gc.isenabled():
        # Early 3.11 releases deadlock if a collection starts inside the call (gh-106883).
        # Running the calls from C leaves no moment at which the job sees its collector off.
        calls: list[Any] = [gc.isenabled, gc.disable, sys._current_frames, gc.enable]
        was_enabled, _, frames, _ = map(operator.call, calls)
        if not was_enabled:
            gc.disable()
    else:
        frames = sys._current_frames()
    # With this frame in it, the dict would be in a cycle, and would keep the job's frames and
    # their tensors alive until the next collection.
    del frames[_thread.get_ident()]
    return dict(frames)


def locals_of(frame: FrameType, callee: FrameType | None = None) -> dict[str, Any]:
    """A copy of a function's variables. `callee` is the frame that it is waiting on."""
    if not frame.f_code.co_flags & _OPTIMIZED:
        return {}
    if sys.version_info >= (3, 13):
        return dict(frame.f_locals)
    # Before 3.13, f_locals leaves a snapshot on the frame, which would keep the job's old values
    # alive, so it is emptied again. That is unsafe where a tracer or profiler is about to write
    # it back, or where the job holds the snapshot itself, from locals() or within eval().
    if frame.f_trace or (callee is not None and "event" in callee.f_code.co_varnames[:4]):
        return {}
    code = frame.f_code
    names = [*code.co_varnames, *code.co_cellvars, *code.co_freevars]
    snapshot = frame.f_locals
    copy = dict(snapshot)
    if sys.getrefcount(snapshot) == _OWN_REFERENCES:
        list(map(snapshot.pop, names, names))
    return copy
