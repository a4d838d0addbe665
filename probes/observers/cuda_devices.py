"""What the monitor needs, to find a CUDA device among NVML's."""

from __future__ import annotations

import os
from typing import Any


def whereabouts(ordinal: int | None) -> dict[str, Any]:
    """From inside, since jobs often set these variables themselves."""
    return {
        "ordinal": ordinal,
        "visible": os.environ.get("CUDA_VISIBLE_DEVICES"),
        "pci_order": os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID",
    }
