"""Stay out of the way of torch.compile."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

from ...core.frames import imported, namespace

_hidden_modules = 0


def compiler() -> Any:
    """The module that compiles frames, once the job has imported all of Dynamo."""
    return imported("torch._dynamo") and imported("torch._dynamo.convert_frame")


def backward_entry() -> tuple[Any, str]:
    """The function that every backward pass goes through. Before PyTorch 2.3, most do."""
    autograd = imported("torch").autograd
    is_recent = hasattr(autograd, "_engine_run_backward")
    return autograd, "_engine_run_backward" if is_recent else "backward"


def has_compiled() -> bool:
    return bool(namespace(sys.modules.get("torch._dynamo.convert_frame")).get("FRAME_COUNTER"))


def _skipper() -> Callable[[CodeType], None] | None:
    torch = imported("torch")
    frames: Any = getattr(getattr(torch and torch._C, "_dynamo", None), "eval_frame", None)
    parts = "set_code_exec_strategy", "_FrameAction", "_FrameExecStrategy"
    if not all(hasattr(frames, name) for name in parts):
        return getattr(frames, "skip_code", None)

    def skip(code: CodeType) -> None:
        action = frames._FrameAction
        # Beneath `guarded` all is ours, library calls included. Beneath a layer is the job.
        beneath = action.SKIP if code.co_name == "guarded" else action.DEFAULT
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(action.SKIP, beneath))

    return skip


def require_hiding() -> None:
    if _skipper() is None:
        raise RuntimeError("this PyTorch has no known way to keep hooks out of torch.compile")


def hide_probe_code() -> None:
    """Dynamo compiles every new frame that runs inside a compiled function, unless told not to."""
    global _hidden_modules
    loader: Any = __spec__.loader
    skip = _skipper()
    if skip is None:
        return
    codes: list[CodeType] = loader.loaded[_hidden_modules:]
    _hidden_modules += len(codes)
    while codes:
        code = codes.pop()
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        skip(code)


def is_optimizer_code(code: CodeType) -> bool:
    return "/torch/optim/" in code.co_filename


def has_compiled_optimizer() -> bool:
    tracker = namespace(sys.modules.get("torch._dynamo.convert_frame")).get("input_codes")
    codes = (reference() for reference in list(getattr(tracker, "seen", ())))
    return any(code is not None and is_optimizer_code(code) for code in codes)
