from __future__ import annotations

from typing import Any

from ...core.steps import FUNCTION, GRADIENT, SESSION
from ...observers.clocks import Clocks
from .internals import BACKPROP, FUNCTIONS, is_eager, part


class TensorFlowSteps(Clocks):
    title = "TensorFlow steps"
    needs = "tensorflow"

    def install(self, module: Any) -> None:
        self._session = part("tensorflow.python.client.session").BaseSession
        # `run` may have been bound before the attach, but it looks `_run` up each time.
        self.offer(SESSION, self.per_line(SESSION), (self._session, "_run"))
        tape = part(BACKPROP).GradientTape
        gradients = ((tape, name) for name in ("gradient", "jacobian", "batch_jacobian"))
        self.offer(GRADIENT, self.per_line(GRADIENT), *gradients)
        self.offer(
            FUNCTION,
            self.per_function(FUNCTION),
            (part(f"{FUNCTIONS}.polymorphic_function").Function, "__call__"),
            (part(f"{FUNCTIONS}.concrete_function").ConcreteFunction, "__call__"),
        )

    def counts(self, subject: Any) -> bool:
        return issubclass(type(subject), self._session) or is_eager()
