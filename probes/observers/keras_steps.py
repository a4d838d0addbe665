from __future__ import annotations

from typing import Any

from ..frames import user_site
from ..steps import KERAS, KERAS_INFERENCE, MODEL, OPTIMIZER
from ..tensorflow_parts import is_eager, keras_class
from .base import Observer


class KerasSteps(Observer):
    title = "Keras steps"
    needs = "keras"
    finds_steps = True

    def install(self, module: Any) -> None:
        callbacks = keras_class(self.needs, "CallbackList")
        self.after(callbacks, "on_train_batch_end", self._trained)
        self.after(callbacks, "on_test_batch_end", self._inferred)
        self.after(callbacks, "on_predict_batch_end", self._inferred)
        # On other back ends, that framework's observer sees custom loops.
        if module.backend.backend() == "tensorflow":
            optimizer = keras_class(self.needs, "Optimizer")
            apply = "apply" if hasattr(optimizer, "apply") else "apply_gradients"
            self.after(optimizer, apply, self._applied)
            model = keras_class(self.needs, "Model")
            self.patches.add(model, "__call__", self.outermost(self._model_called))

    def _trained(self, *_: Any) -> None:
        self.steps.tick(KERAS)

    def _inferred(self, *_: Any) -> None:
        self.steps.tick(KERAS_INFERENCE)

    def _applied(self, optimizer: Any, *_: Any) -> None:
        if is_eager():
            self.steps.tick(OPTIMIZER, id(optimizer))

    def _model_called(self, *_: Any) -> None:
        if is_eager():
            self.steps.tick(MODEL, user_site() if self.steps.clock >= MODEL else None)


class LegacyKerasSteps(KerasSteps):
    needs = "tf_keras"
