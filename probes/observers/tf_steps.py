from __future__ import annotations

from typing import Any

from ..frames import user_site
from ..steps import FUNCTION, GRADIENT, SESSION
from ..tensorflow_parts import BACKPROP, FUNCTIONS, is_eager, part
from .base import Observer


class TensorFlowSteps(Observer):
    title = "TensorFlow steps"
    needs = "tensorflow"
    finds_steps = True

    def install(self, module: Any) -> None:
        # `run` may have been bound before the attach, but it looks `_run` up each time.
        self.after(part("tensorflow.python.client.session").BaseSession, "_run", self._session_ran)
        # One layer for all of them, since a Jacobian takes gradients and calls functions.
        layer = self.outermost(self._called)
        self._tape = part(BACKPROP).GradientTape
        for name in ("gradient", "jacobian", "batch_jacobian"):
            self.patches.add(self._tape, name, layer)
        self.patches.add(part(f"{FUNCTIONS}.polymorphic_function").Function, "__call__", layer)
        self.patches.add(part(f"{FUNCTIONS}.concrete_function").ConcreteFunction, "__call__", layer)

    def _session_ran(self, *_: Any) -> None:
        self._tick(SESSION)

    def _called(self, subject: Any, *_: Any) -> None:
        if is_eager():
            self._tick(GRADIENT if isinstance(subject, self._tape) else FUNCTION)

    def _tick(self, clock: int) -> None:
        self.steps.tick(clock, user_site() if clock <= self.steps.clock else None)
