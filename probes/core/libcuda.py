"""Ask NVIDIA's driver library which device a number means, if the job has loaded and started it."""

from __future__ import annotations

import os


def uuid_of(ordinal: int) -> str | None:
    """Return the UUID of a CUDA device in NVML's format, or None if it cannot be read.

    This neither starts CUDA nor opens a context.
    """
    try:
        import ctypes

        cuda = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
        # Only the later one tells a MIG instance from its board.
        read_uuid = getattr(cuda, "cuDeviceGetUuid_v2", None) or cuda.cuDeviceGetUuid
        find_device = cuda.cuDeviceGet
    except (ImportError, OSError, AttributeError):
        return None
    device, uuid = ctypes.c_int(), ctypes.create_string_buffer(16)
    if find_device(ctypes.byref(device), ordinal) or read_uuid(uuid, device):
        return None
    digits = uuid.raw.hex()
    return "-".join(("GPU", digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))
