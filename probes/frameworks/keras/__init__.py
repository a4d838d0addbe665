from __future__ import annotations

from typing import Any

from ...core.framework import Framework
from .internals import optimizer_update


class Keras(Framework):
    package, title = "keras", "Keras"

    observers = "clocks.KerasSteps", "models.KerasModels"
    remedies = {"clear-session": "remedies.clear_session.ClearSession"}

    phases = {
        "input": {
            "/trainers/data_adapters/": (),
            "/trainers/epoch_iterator.py": (),
            "/engine/data_adapter.py": (),
        },
        "optimizer": {"keras/src/optimizers/": ()},
        "forward": {
            "keras/src/layers/layer.py": ("__call__",),
            "keras/src/engine/base_layer.py": ("__call__",),
            "keras/src/losses/": (),
        },
    }
    model_runners = op_dispatchers = ("keras/",)

    model_classes = "keras.Model", "tf_keras.Model"
    optimizer_classes = "keras.BaseOptimizer", "keras._BaseOptimizer"

    def optimizer_update(self) -> tuple[Any, str]:
        return optimizer_update(self.package)


class LegacyKeras(Keras):
    package = "tf_keras"
    observers = "clocks.LegacyKerasSteps", "models.LegacyKerasModels"
