from __future__ import annotations

import types
from collections.abc import Iterator
from typing import Any

from ..frames import imported, outward, own_user_frames
from ..steps import GRADIENT, OPTIMIZER
from ..tensorflow_parts import BACKPROP, is_eager, keras_class, part
from ..variables import locals_of
from .base import Refusal, Remedy
from .compiled import CompiledStep
from .purity import Impure
from .redirection import Redirection

LOOK_S = 20.0
TRIAL_CALLS = 3


def _function_of(frame: types.FrameType) -> Any:
    """A frame knows only its code, so look where the function is likely to be kept."""
    code = frame.f_code
    spaces = [frame.f_globals, *(locals_of(each) for each in outward(frame))]
    values = [value for space in spaces for value in list(space.values())]
    for value in values[:]:
        kind = value if issubclass(type(value), type) else type(value)
        values += [vars(base).get(code.co_name) for base in kind.__mro__]
    for value in values:
        is_wrapped = type(value) in (types.MethodType, staticmethod, classmethod)
        function = value.__func__ if is_wrapped else value
        if type(function) is types.FunctionType and function.__code__ is code:
            return function
    return None


class CompileStep(Remedy):
    name = "compile-step"
    _redirection: Redirection | None = None
    _function: Any = None

    def prepare(self) -> Iterator[float]:
        if not imported("tensorflow"):
            raise Refusal("The job does not use TensorFlow.")
        self._stack_at_tape: list[tuple[int, Any]] = []
        self._clock, self._gradients, self._calls = GRADIENT, 0, 0
        tape = part(BACKPROP).GradientTape
        self.after(tape, "__enter__", self._tape_opened)
        self.after(tape, "gradient", self._differentiated)
        for package in filter(imported, ("keras", "tf_keras")):
            optimizer = keras_class(package, "Optimizer")
            self.after(
                optimizer,
                "apply" if hasattr(optimizer, "apply") else "apply_gradients",
                self._applied,
            )
        yield from self.watch_for(
            lambda: self._function and self._gradients > 2,
            LOOK_S,
            "No eager step with a function of its own was seen. It may be compiled already, "
            "or written directly in the loop.",
        )
        self.patches.remove()
        code = self._function.__code__
        self.target, self.site = code.co_name, (code.co_filename, code.co_firstlineno, code.co_name)
        self._step = CompiledStep(Redirection.copy_of(self._function))
        try:
            self._step.inspect({})
        except Impure as impure:
            raise self._refusal(impure) from None

    def _refusal(self, why: Exception) -> Refusal:
        return Refusal(f"Compiling {self.target} could change the job's results: {why}.")

    def _tape_opened(self, *_: Any) -> None:
        if is_eager():
            self._stack_at_tape = [(id(frame), frame.f_code) for frame in own_user_frames()]

    def _differentiated(self, *_: Any) -> None:
        if is_eager():
            self._gradients += 1
            if self._clock == GRADIENT:
                self._find_step()

    def _applied(self, *_: Any) -> None:
        if is_eager():
            self._clock = OPTIMIZER
            self._find_step()

    def _find_step(self) -> None:
        """The innermost function that both opens the tape and makes the update."""
        wanted = self.options.get("target")
        for frame in own_user_frames():
            code = frame.f_code
            if code.co_name == wanted or (not wanted and (id(frame), code) in self._stack_at_tape):
                self._function = _function_of(frame)
                return

    def install(self) -> None:
        self.waiting_for = f"the job to call {self.target} again (its loop may be inside it)"
        self._redirection = Redirection(self._function, self._call)

    def remove(self) -> None:
        super().remove()
        if self._redirection:
            self._redirection.undo()

    def _call(self, *args: Any, **kwargs: Any) -> Any:
        step = self._step
        # Under another tape or trace, the job may need the step's ops one by one.
        if not self.active or not is_eager() or step.is_watched():
            return step.original(*args, **kwargs)
        done = self.guarded(self._run_compiled, args, kwargs)
        if done is None:
            return step.original(*args, **kwargs)
        # The optimizer's own Python code no longer runs, so its clock would stop.
        self.guarded(self.steps.tick, self._clock, id(self))
        return done[0]

    def _run_compiled(self, args: Any, kwargs: Any) -> tuple[Any] | None:
        try:
            result = self._step.run(args, kwargs, strict=self.pending)
        except Impure as impure:
            raise self._refusal(impure) from None
        self._calls += 1
        if self._calls >= TRIAL_CALLS and self.waiting_for:
            self.detail, self.waiting_for = f"{self.target} now runs under tf.function.", None
        return (result,)
