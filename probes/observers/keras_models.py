from __future__ import annotations

from typing import Any

from ..frames import user_site
from ..tensorflow_parts import keras_class
from .base import Observer


class KerasModels(Observer):
    """Counts the models that each line builds or loads."""

    title = "Keras models"
    needs = "keras"

    def install(self, module: Any) -> None:
        self.after(keras_class(self.needs, "Model"), "__init__", self._built)

    def _built(self, model: Any, *_: Any) -> None:
        self.outbox.activity("model", user_site(), type(model).__name__)


class LegacyKerasModels(KerasModels):
    needs = "tf_keras"
