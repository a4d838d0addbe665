from ...core.framework import Framework
from .internals import optimizer_update

_INPUT = "/trainers/data_adapters/", "/trainers/epoch_iterator.py", "/engine/data_adapter.py"

KERAS = Framework(
    folder=__name__,
    package="keras",
    title="Keras",
    observers=("observers.KerasSteps", "observers.KerasModels"),
    remedies={"clear-session": "remedies.clear_session.ClearSession"},
    phases={
        "input": dict.fromkeys(_INPUT, ()),
        "optimizer": {"keras/src/optimizers/": ()},
        "forward": {
            "keras/src/layers/layer.py": ("__call__",),
            "keras/src/engine/base_layer.py": ("__call__",),
            "keras/src/losses/": (),
        },
    },
    model_runners=("keras/",),
    op_dispatchers=("keras/",),
    model_classes=("keras.Model", "tf_keras.Model"),
    optimizer_classes=("keras.BaseOptimizer", "keras._BaseOptimizer"),
    opaque_classes=("keras.Tracker",),
    optimizer_update=lambda: optimizer_update("keras"),
)
LEGACY_KERAS = KERAS._replace(
    package="tf_keras", optimizer_update=lambda: optimizer_update("tf_keras")
)
