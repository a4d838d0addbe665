"""Stay out of the way of torch.compile."""

from __future__ import annotations

import sys
from types import CodeType
from typing import Any

from .frames import imported, namespace

_hidden_modules = 0


def has_compiled() -> bool:
    return bool(namespace(sys.modules.get("torch._dynamo.convert_frame")).get("FRAME_COUNTER"))


def hide_probe_code() -> None:
    """Dynamo compiles every new frame that runs inside a compiled function, unless told not to."""
    global _hidden_modules
    torch = imported("torch")
    frames = getattr(getattr(torch and torch._C, "_dynamo", None), "eval_frame", None)
    loader: Any = __spec__.loader
    if frames is None:
        return
    codes: list[CodeType] = loader.loaded[_hidden_modules:]
    _hidden_modules += len(codes)
    while codes:
        code = codes.pop()
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        if hasattr(frames, "set_code_exec_strategy"):
            action = frames._FrameAction
            # Beneath `guarded` all is ours, library calls included. Beneath a layer is the job.
            beneath = action.SKIP if code.co_name == "guarded" else action.DEFAULT
            strategy = frames._FrameExecStrategy(action.SKIP, beneath)
            frames.set_code_exec_strategy(code, strategy)
        else:
            frames.skip_code(code)


def is_optimizer_code(code: CodeType) -> bool:
    return "/torch/optim/" in code.co_filename


def has_compiled_optimizer() -> bool:
    tracker = namespace(sys.modules.get("torch._dynamo.convert_frame")).get("input_codes")
    codes = (reference() for reference in list(getattr(tracker, "seen", ())))
    return any(code is not None and is_optimizer_code(code) for code in codes)
