"""The one gate to NVML. A query that fails gives None, never 0."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pynvml


@dataclass(frozen=True)
class Device:
    uuid: str
    name: str | None
    total: int | None
    used: int | None
    utilisation: int | None
    processes: dict[int, int | None]  # memory by PID; WSL and Windows do not tell it


@functools.cache
def why_unavailable() -> str | None:
    try:
        pynvml.nvmlInit()
        return None if pynvml.nvmlDeviceGetCount() else "The NVIDIA driver reports no GPU."
    except pynvml.NVMLError_LibraryNotFound:
        return "No NVIDIA driver is installed."
    except pynvml.NVMLError as error:
        return f"NVML cannot start: {error}."


def _query(function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(*args)
    # The second is what a driver that is older than pynvml gives.
    except (pynvml.NVMLError, pynvml.NVMLLibraryMismatchError):
        return None


def _read(handle: Any) -> Device | None:
    uuid = _query(pynvml.nvmlDeviceGetUUID, handle)
    if uuid is None:
        return None
    memory = _query(pynvml.nvmlDeviceGetMemoryInfo, handle)
    rates = _query(pynvml.nvmlDeviceGetUtilizationRates, handle)
    lists = (
        pynvml.nvmlDeviceGetGraphicsRunningProcesses,
        pynvml.nvmlDeviceGetMPSComputeRunningProcesses,
        pynvml.nvmlDeviceGetComputeRunningProcesses,
    )
    running = [process for each in lists for process in _query(each, handle) or ()]
    return Device(
        uuid=uuid,
        name=_query(pynvml.nvmlDeviceGetName, handle),
        total=memory.total if memory else None,
        used=memory.used if memory else None,
        utilisation=rates.gpu if rates else None,
        processes={process.pid: process.usedGpuMemory for process in running},
    )


def devices() -> list[Device]:
    count = 0 if why_unavailable() else _query(pynvml.nvmlDeviceGetCount) or 0
    handles = (_query(pynvml.nvmlDeviceGetHandleByIndex, index) for index in range(count))
    return [device for handle in handles if handle and (device := _read(handle))]


def memory_by_process() -> dict[int, int]:
    totals: dict[int, int] = {}
    for device in devices():
        for pid, size in device.processes.items():
            if size is not None:
                totals[pid] = totals.get(pid, 0) + size
    return totals
