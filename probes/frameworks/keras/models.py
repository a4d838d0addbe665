from __future__ import annotations

import weakref
from typing import Any

from ...core.frames import user_site
from ...observers.base import Observer
from .internals import keras_class

MAX_TRACKED = 1000


class KerasModels(Observer):
    """Counts the models that each line builds or loads, and how many of them are alive."""

    title = "Keras models"
    needs = "keras"

    def install(self, module: Any) -> None:
        self._alive: list[weakref.ref[Any]] = []
        self.after(keras_class(self.needs, "Model"), "__init__", self._built)

    def _built(self, model: Any, *_: Any) -> None:
        others = [each for each in self._alive[-MAX_TRACKED:] if each() is not None]
        self._alive = [*others, weakref.ref(model)]
        self.outbox.activity("model", user_site(), type(model).__name__, alive=len(self._alive))


class LegacyKerasModels(KerasModels):
    needs = "tf_keras"
