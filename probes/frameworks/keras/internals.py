"""Where Keras 3 and Keras 2 keep the classes that observers and remedies need."""

from __future__ import annotations

from typing import Any

from ...core.frames import imported


def keras_class(package: str, name: str) -> Any:
    homes = {
        "Model": ("models.model", "engine.training"),
        "CallbackList": ("callbacks.callback_list", "callbacks"),
        "Optimizer": ("optimizers.base_optimizer", "optimizers.optimizer"),
    }[name]
    for home in homes:
        module = imported(f"{package}.src.{home}") or imported(f"{package}.{home}")
        found = getattr(module, f"Base{name}", None) or getattr(module, name, None)
        if found:
            return found
    raise ImportError(f"this version of {package} has no {name}")


def optimizer_update(package: str) -> tuple[Any, str]:
    optimizer = keras_class(package, "Optimizer")
    return optimizer, "apply" if hasattr(optimizer, "apply") else "apply_gradients"
