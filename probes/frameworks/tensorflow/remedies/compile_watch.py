"""Watch one run of a step, eager or traced, for anything that a graph would not repeat."""

from __future__ import annotations

import gc
import os
import signal
import sys
from types import CodeType, FrameType, ModuleType
from typing import Any

from ....bootstrap import FILE_PREFIX
from ....core.component import describe
from ....core.frames import is_user_file, outward, user_site
from ....core.signals import raised_by_signal_handler
from ....core.unpatched import get_ident
from .compile_code import FRAMEWORKS, Origin, Unfit, origin_of
from .compile_reach import Reach

# A step of the largest models makes a tenth as many. More is a whole loop in one function.
MAX_CALLS = 10_000_000
# Whoever makes the call, these take something from outside the step, or leave something there.
_OUTSIDE_MODULES = {"posix", "nt", "io", "_io", "_socket", "select", "_random", "_posixsubprocess"}
_OUTSIDE_FUNCTIONS = {"print", "input", "tofile", "fromfile", "dump"}
# TensorFlow imports lazily, and reads source lines for its error messages.
_LOADING_CODE = ("importlib", "_frozen_importlib", "linecache")
_HARMLESS_FUNCTIONS = {"fspath", "getpid"}
_OUTSIDE_FILES = {
    "file_io.py": "it uses files",
    "summary_ops_v2.py": "it writes summaries",
    "summary_v2.py": "it writes summaries",
}
_OUTSIDE_CALLS = {
    "_internal_operation_seed": "it draws from a seeded tf.random, which differs under tf.function",
    "_set_global_seed": "it sets TensorFlow's seed",
    "clear_kernel_cache": "it clears TensorFlow's kernels",
}
_VALUE_READERS = {
    *("numpy", "__array__", "__bool__", "__float__", "__int__", "__index__", "__format__"),
    *("__str__", "__repr__", "constant_value", "convert_to_numpy", "get_value"),
}


class Stop(BaseException):
    """Raised to end a trace, past the step's `except Exception`, which would go on unwatched."""


def signal_handlers() -> list[CodeType]:
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    functions = [getattr(each, "func", each) for each in handlers if callable(each)]
    functions += [type(each).__call__ for each in functions]
    return [each.__code__ for each in functions if hasattr(each, "__code__")]


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


class Watch:
    """Watches one run of a step for anything that a graph would not repeat.

    An eager run is the job's real step, so it is never stopped: read `problem` afterwards. A trace
    is stopped before it can do the problematic thing.
    """

    def __init__(self, reach: Reach, *, tracing: bool) -> None:
        self.problem: str | None = None
        self.met_new_code = False
        self._reach, self._tracing = reach, tracing
        self._handlers = signal_handlers()
        self._thread = get_ident()
        self._ordinary: dict[int, CodeType] = {}  # code whose calls need no second look
        self._calls = 0
        self._is_collecting = False
        self._ignored_frame: FrameType | None = (
            None  # a signal handler or an import, until it returns
        )
        if sys.getprofile() is not None:
            raise Unfit("it cannot be watched while a profiler is running")

    def __enter__(self) -> None:
        gc.callbacks.append(self._collecting)
        sys.setprofile(self._on_event)

    def __exit__(self, *_: object) -> None:
        if sys.getprofile() == self._on_event:
            sys.setprofile(None)
        else:
            self.problem = self.problem or "it could not be watched to its end"
        gc.callbacks.remove(self._collecting)
        self._ignored_frame = None

    def _collecting(self, phase: str, _: object) -> None:
        """Pause watching during a garbage collection, whose finalizers are no part of the step."""
        if get_ident() == self._thread:
            self._is_collecting = phase == "start"

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        if self._ignored_frame or self._is_collecting:
            if frame is self._ignored_frame and event == "return":
                self._ignored_frame = None
            return
        try:
            if event == "call":
                self._calls += 1
                if id(frame.f_code) not in self._ordinary or self._calls > MAX_CALLS:
                    self._called(frame)
            elif event == "c_call":
                self._called_builtin(frame, argument)
            elif self._tracing and event == "return" and frame.f_code.co_name == "shape":
                self._gave_shape(frame, argument)
        except Exception as error:
            if raised_by_signal_handler(error):
                raise
            self._found(str(error) if type(error) is Unfit else f"it met {describe(error)}", frame)

    def _found(self, problem: str, frame: FrameType) -> None:
        site = user_site(frame)
        self.problem = f"{problem} ({os.path.basename(site[0])}:{site[1]})" if site else problem
        if self._tracing:
            raise Stop
        sys.setprofile(None)

    def _is_followed(self, frame: FrameType | None) -> bool:
        return frame is not None and self._reach.has_entered(frame.f_code)

    def _called(self, frame: FrameType) -> None:
        code = frame.f_code
        if self._calls > MAX_CALLS:
            raise Unfit("it is too long to be one step")
        if code in self._handlers or _package(frame) in _LOADING_CODE:
            self._ignored_frame = frame
            return
        if _package(frame) in (*FRAMEWORKS, "tensorboard"):
            self._called_framework(frame)
        elif self._reach.expects(code):
            if not self._reach.has_entered(code):
                self.met_new_code = True
                self._reach.enter(code, frame.f_globals)
        elif origin_of(_package(frame)) is Origin.FOLLOWED:
            is_users = is_user_file(code.co_filename) or "__autograph_gen" in code.co_filename
            if is_users or self._is_followed(frame.f_back):
                raise Unfit(f"it calls {code.co_name} in a way that cannot be followed")
        if code.co_name not in _VALUE_READERS:
            self._ordinary[id(code)] = code

    def _called_framework(self, frame: FrameType) -> None:
        name, file = frame.f_code.co_name, os.path.basename(frame.f_code.co_filename)
        problem = _OUTSIDE_CALLS.get(name) or _OUTSIDE_FILES.get(file)
        if problem:
            raise Unfit(problem)
        # A trace would freeze the value, or take another branch for want of one.
        reads_variable = self._tracing and (name, file) == ("numpy", "resource_variable_ops.py")
        if reads_variable or (name in _VALUE_READERS and self._is_followed(frame.f_back)):
            raise Unfit("it cannot be traced, since it reads the value of a tensor")

    def _gave_shape(self, frame: FrameType, shape: Any) -> None:
        is_known = getattr(type(shape), "is_fully_defined", lambda _: True)
        if self._is_followed(frame.f_back) and not is_known(shape):
            raise Unfit("it reads a shape that depends on the data")

    def _called_builtin(self, frame: FrameType, function: Any) -> None:
        owner, name = function.__self__, function.__name__
        module = owner.__name__ if type(owner) is ModuleType else type(owner).__module__
        is_outside = module in _OUTSIDE_MODULES or module == "random"
        if not (is_outside or name in _OUTSIDE_FUNCTIONS) or name in _HARMLESS_FUNCTIONS:
            return
        callers = (f for f in outward(frame) if origin_of(_package(f)) is not Origin.OUTSIDE)
        if not next(callers, frame).f_code.co_filename.startswith(FILE_PREFIX):
            raise Unfit(f"it calls {name}, which a compiled step would not")
