"""Which of NVML's devices a framework means, and which of NVML's processes is the job."""

from __future__ import annotations

import functools
import os

import msgspec
import psutil

from mlwatch.system.gpu_backend import Device

_HOST_PID_NAMESPACE = "pid:[4026531836]"  # fixed by the kernel


class CudaDevice(msgspec.Struct, frozen=True):
    """A CUDA device as the job sees it. `key` is its UUID, if the framework reports that."""

    key: str
    ordinal: int | None = None
    visible: str | None = None  # the job's CUDA_VISIBLE_DEVICES
    pci_order: bool = False  # CUDA_DEVICE_ORDER=PCI_BUS_ID
    uuid: str | None = None  # from the driver's own library, as the job has loaded it
    is_amd: bool = False  # a ROCm build of PyTorch calls its devices `cuda` too


def _bare(uuid: str) -> str:
    """Strip a UUID's prefix: PyTorch does not say whether it is a board's or a MIG instance's."""
    return uuid.removeprefix("MIG-").removeprefix("GPU-")


def _by_uuid(text: str, devices: list[Device]) -> list[Device]:
    """Return the devices whose UUID begins with `text`, since CUDA accepts any unique prefix."""
    start = _bare(text)
    exact = [device for device in devices if _bare(device.uuid).startswith(start)]
    return exact or [device for device in devices if _bare(device.board_uuid).startswith(start)]


def _candidates(cuda: CudaDevice, devices: list[Device]) -> list[Device]:
    if cuda.is_amd:
        return []
    if cuda.uuid or cuda.key.startswith("GPU-"):
        return _by_uuid(cuda.uuid or cuda.key, devices)
    if cuda.ordinal is None:
        return devices
    entries = [] if cuda.visible is None else cuda.visible.split(",")
    entry = entries[cuda.ordinal].strip() if 0 <= cuda.ordinal < len(entries) else str(cuda.ordinal)
    if entry.startswith(("GPU-", "MIG-")):
        return _by_uuid(entry, devices)
    # Otherwise CUDA numbers the fastest GPU first, and NVML's numbers say nothing. Neither do
    # they where a board is closed to the job, or missing.
    is_whole = {device.index for device in devices} == set(range(len(devices)))
    if cuda.pci_order and entry.isdecimal() and is_whole:
        return [device for device in devices if device.index == int(entry)]
    return devices


def identify(cuda: CudaDevice, devices: list[Device], pid: int) -> Device | None:
    """Return the NVML device that a CUDA device is, or None if that cannot be known.

    Among several candidates, it is the one that lists the job as having memory on it.
    """
    candidates = _candidates(cuda, devices)
    if len(candidates) > 1:
        candidates = [device for device in candidates if pid in device.processes]
    return candidates[0] if len(candidates) == 1 else None


@functools.cache
def _is_in_container() -> bool:
    try:
        return os.readlink("/proc/self/ns/pid") != _HOST_PID_NAMESPACE
    except OSError:
        return False


def has_host_pids(device: Device) -> bool:
    """Return whether the device lists processes by host PIDs, meaningless in this container."""
    return _is_in_container() and not all(map(psutil.pid_exists, device.processes))


def entry_by_size(device: Device, at_least: float) -> int | None:
    """Guess the job's PID in a device's list: the only entry that is large enough, if any."""
    large = [pid for pid, size in device.processes.items() if size is None or size >= at_least]
    return large[0] if len(large) == 1 else None
