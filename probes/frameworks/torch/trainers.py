"""Read the progress of Lightning and the Hugging Face Trainer from their loops' variables."""

from __future__ import annotations

from typing import Any

from ...core.framework import Position


def _field(owner: Any, *names: str) -> Any:
    """Follow a chain of attributes through each instance's own dict, so that no property runs."""
    for name in names:
        owner = object.__getattribute__(owner, "__dict__")[name]
    return owner


def _count(owner: Any, *names: str) -> int | None:
    value = _field(owner, *names)
    return value if type(value) is int and value >= 0 else None


def in_trainer(variables: dict[str, Any]) -> Position:
    state, epoch = _field(variables["self"], "state"), variables.get("epoch")
    done, steps, epochs = (
        _count(state, n) for n in ("global_step", "max_steps", "num_train_epochs")
    )
    return Position(
        epoch=epoch + 1 if type(epoch) is int else None,
        epochs=epochs if epochs and epochs < 2**31 else None,  # the largest stands for a stream
        left=steps - done if steps and done is not None else None,
        step=done,
    )


def in_lightning(variables: dict[str, Any]) -> Position:
    loop = variables["self"]
    inner, epochs = _field(loop, "epoch_loop"), _count(loop, "max_epochs")
    past = _count(loop, "epoch_progress", "current", "processed") or 0
    counts = _field(inner, "automatic_optimization", "optim_progress", "optimizer", "step", "total")
    manual = _field(inner, "manual_optimization", "optim_step_progress", "total")
    done = (_count(counts, "completed") or 0) + (_count(manual, "completed") or 0)
    position = Position(epoch=past + 1, epochs=epochs, step=done)
    if any(type(each).__name__ == "Timer" for each in _field(loop, "trainer", "callbacks")):
        return position  # `max_time` may end it sooner
    batches, steps = _count(loop, "max_batches"), _count(inner, "max_steps")
    batch = _count(inner, "batch_progress", "current", "ready") or 0
    by_epochs = epochs - past - (batch / batches if batches else 0) if epochs else None
    if steps is None:
        return position._replace(left=by_epochs)
    if by_epochs is None:
        return position._replace(left=steps - done)
    if not batches:
        return position
    return position._replace(left=min(steps - done, by_epochs * done / (past + batch / batches)))
