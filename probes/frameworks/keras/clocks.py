from __future__ import annotations

from typing import Any

from ...core.steps import MODEL, OPTIMIZER, Clock
from ...observers.clocks import Clocks
from ..tensorflow.internals import is_eager
from .internals import keras_class, optimizer_update

BATCH, INFERENCE = Clock(10, "Keras batch"), Clock(50, "Keras inference batch")


class KerasSteps(Clocks):
    title = "Keras steps"
    needs = "keras"

    def install(self, module: Any) -> None:
        self._callbacks = callbacks = keras_class(self.needs, "CallbackList")
        self.offer(BATCH, self.per_any_object, (callbacks, "on_train_batch_end"))
        ends = (callbacks, "on_test_batch_end"), (callbacks, "on_predict_batch_end")
        self.offer(INFERENCE, self.per_any_object, *ends)
        # On other back ends, that framework's observer sees custom loops.
        if module.backend.backend() == "tensorflow":
            self.offer(OPTIMIZER, self.per_object, optimizer_update(self.needs))
            self.offer(MODEL, self.per_line, (keras_class(self.needs, "Model"), "__call__"))

    def counts(self, subject: Any) -> bool:
        return issubclass(type(subject), self._callbacks) or is_eager()


class LegacyKerasSteps(KerasSteps):
    needs = "tf_keras"
