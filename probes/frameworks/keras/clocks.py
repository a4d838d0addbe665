from __future__ import annotations

from typing import Any

from ...core.steps import KERAS, KERAS_INFERENCE, MODEL, OPTIMIZER
from ...observers.clocks import Clocks
from ..tensorflow.internals import is_eager, keras_class


class KerasSteps(Clocks):
    title = "Keras steps"
    needs = "keras"

    def install(self, module: Any) -> None:
        self._callbacks = callbacks = keras_class(self.needs, "CallbackList")
        self.offer(KERAS, self.per_object(KERAS, rivals=False), (callbacks, "on_train_batch_end"))
        self.offer(
            KERAS_INFERENCE,
            self.per_object(KERAS_INFERENCE, rivals=False),
            (callbacks, "on_test_batch_end"),
            (callbacks, "on_predict_batch_end"),
        )
        # On other back ends, that framework's observer sees custom loops.
        if module.backend.backend() == "tensorflow":
            optimizer = keras_class(self.needs, "Optimizer")
            apply = "apply" if hasattr(optimizer, "apply") else "apply_gradients"
            self.offer(OPTIMIZER, self.per_object(OPTIMIZER), (optimizer, apply))
            self.offer(MODEL, self.per_line(MODEL), (keras_class(self.needs, "Model"), "__call__"))

    def counts(self, subject: Any) -> bool:
        return issubclass(type(subject), self._callbacks) or is_eager()


class LegacyKerasSteps(KerasSteps):
    needs = "tf_keras"
