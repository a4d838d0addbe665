"""Read a tensor of one element, without waiting for a device or running the job's code."""

from __future__ import annotations

import sys
from typing import Any

from ...core.frames import imported, namespace


def is_plain_scalar(torch: Any, value: Any) -> bool:
    """Return whether `value` is an ordinary one-element tensor. Needs `__torch_function__` off."""
    if type(value) is not torch.Tensor and type(value) is not torch.nn.Parameter:
        return False
    return (
        not torch._C._len_torch_dispatch_stack()
        and not torch._C._functorch.is_functorch_wrapped_tensor(value)
        and not torch._C._is_tracing()
        and value.layout is torch.strided
        and not (value.is_nested or value.is_complex())
        and value.numel() == 1
    )


def number_of(value: Any) -> float | None:
    torch = namespace(sys.modules.get("torch"))
    if type(value) is not torch.get("Tensor") and type(value).__name__ != "Parameter":
        return None
    if (module := imported("torch")) is None:
        return None
    with module._C.DisableTorchFunction():
        return float(value.item()) if is_plain_scalar(module, value) and value.is_cpu else None


class Reading:
    """A scalar tensor's value, copied to the host without waiting. It keeps no job tensor alive."""

    def __init__(self, torch: Any, tensor: Any) -> None:
        self._number: float | None = None
        if tensor.is_cpu:
            self._number = float(tensor.item())
            return
        self._copy = tensor.detach().to("cpu", non_blocking=True)
        self._copied = torch.cuda.Event()
        self._copied.record(torch.cuda.current_stream(tensor.device))

    @staticmethod
    def can_take(torch: Any, tensor: Any) -> bool:
        if not is_plain_scalar(torch, tensor):
            return False
        return bool(
            tensor.is_cpu or (tensor.is_cuda and not torch.cuda.is_current_stream_capturing())
        )

    def number(self, torch: Any) -> float | None:
        """Return the value, or None until its copy from the GPU has finished."""
        if self._number is None:
            if torch.cuda.is_current_stream_capturing() or not self._copied.query():
                return None
            self._number = number_of(self._copy)
        return self._number
