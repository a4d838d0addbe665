"""Where TensorFlow and Keras keep the parts that observers and remedies need."""

from __future__ import annotations

import sys
from typing import Any

from ...core.frames import imported

OPS = "tensorflow.python.framework.ops"
BACKPROP = "tensorflow.python.eager.backprop"
FUNCTIONS = "tensorflow.python.eager.polymorphic_function"


def part(name: str) -> Any:
    module = imported(name)
    if module is None:
        raise ImportError(f"this version has no {name}")
    return module


def is_eager() -> bool:
    """Whether this thread runs ops at once. Unlike TensorFlow's own check, it starts nothing."""
    module = sys.modules.get("tensorflow.python.eager.context")
    context = module and module.context_safe()
    return context is None or bool(context.executing_eagerly())


def keras_class(package: str, name: str) -> Any:
    """`Model`, `CallbackList` or `Optimizer`, in Keras 3 or Keras 2."""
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


def tensor_bytes(tensor: Any) -> int:
    return int((tensor.shape.num_elements() or 0) * tensor.dtype.size)


def has_seeded_draw(nodes: Any) -> bool:
    """Whether one of these NodeDefs draws from a seeded generator that its kernel keeps."""
    return any(
        "seed2" in node.attr and (node.attr["seed"].i or node.attr["seed2"].i) for node in nodes
    )
