from __future__ import annotations

import os
import sys
from typing import Any

from ..core.frames import imported, namespace
from .base import Observer

FRAMEWORKS = ("torch", "tensorflow", "keras", "tf_keras")


def _place_in_group() -> dict[str, int]:
    """Ranks that torch.multiprocessing starts have no number in their environment."""
    world = namespace(imported("torch.distributed.distributed_c10d")).get("_world")
    group = getattr(world, "default_pg", None)
    return {"rank": group.rank(), "world_size": group.size()} if group is not None else {}


class Runtime(Observer):
    title = "versions"
    interval_s = 1.0
    _said: dict[str, Any] | None = None

    def install(self, module: Any) -> None:
        self._place: dict[str, int] = {}

    def poll(self, now: float) -> None:
        loaded = {name: namespace(imported(name)) for name in FRAMEWORKS if imported(name)}
        versions = {name: str(names.get("__version__", "")) for name, names in loaded.items()}
        rank = os.environ.get("RANK", "")
        self._place = self._place or _place_in_group()
        port = imported("tensorflow.python.util._pywrap_util_port")
        facts = {
            "python": sys.version.split()[0],
            "frameworks": versions,
            "rank": int(rank) if rank.isdecimal() else None,
            **self._place,
            "onednn": bool(port and port.IsMklEnabled()),
        }
        if facts != self._said:
            self._said = facts
            self.outbox.record("Runtime", standing="runtime", **facts)
