"""Dispatch modes, through which the probe sees each operator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...core.frames import imported

torch = imported("torch")
# `chunk` replays operators past every mode. These are told of each one's inputs and outputs.
replay_watchers: list[Callable[[Any, Any], None]] = []


class QuietMode(imported("torch.utils._python_dispatch").TorchDispatchMode):  # type: ignore[misc]
    """A dispatch mode that sets none of the flags by which other code changes its ways."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # it would import the compiler

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __enter__(self) -> None:
        torch._C._push_on_torch_dispatch_stack(self)

    def __exit__(self, *_: object) -> None:
        torch._C._pop_torch_dispatch_stack(None)


class WatchingMode(QuietMode):
    """One that passes every operator on as it came, so that a remedy can work above it."""


def modes_in_force() -> list[Any]:
    """The outermost first."""
    count = torch._C._len_torch_dispatch_stack()
    return [torch._C._get_dispatch_stack_at(index) for index in range(count)]
