"""The loss of an eager TensorFlow loop, taken as a tape differentiates it."""

from __future__ import annotations

from typing import Any

from ...core.frames import Site, site_of, user_frame
from ...core.values import MEASURED
from ...core.variables import locals_of
from ...observers.losses import MAX_TERMS, StepLoss
from .internals import BACKPROP, is_eager, is_variable, number_of, required

_SCALERS = frozenset({"scale_loss", "get_scaled_loss"})


class TapeLoss(StepLoss):
    def install(self, module: Any) -> None:
        self._tape = required(BACKPROP).GradientTape
        self._terms: list[float | None] = []
        self._site: Site | None = None

    def hook(self) -> None:
        self.temporary_patches.add(self._tape, "gradient", self.preceding(self._differentiating))

    def begin(self) -> None:
        self._terms = []

    def _differentiating(
        self, _tape: Any = None, target: Any = None, sources: Any = None, *_: Any, **__: Any
    ) -> None:
        # A gradient for an input is a part of the model, as in a penalty.
        is_of_weights = type(sources) in (list, tuple) and sources and is_variable(sources[0])
        if not (is_eager() and is_of_weights) or None in self._terms:
            return
        frame: Any = user_frame()
        if frame and not _SCALERS.isdisjoint(frame.f_code.co_names):
            is_module = frame.f_code.co_name == "<module>"
            target = (frame.f_globals if is_module else locals_of(frame)).get("loss")
        self._site = site_of(frame) if frame else None
        self._terms.append(number_of(target) if len(self._terms) < MAX_TERMS else None)

    def finish(self) -> None:
        if self._terms and None not in self._terms:
            self.context.values.loss(sum(filter(None, self._terms)), MEASURED, site=self._site)
