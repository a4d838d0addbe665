from __future__ import annotations

import os
import sys
from typing import Any

from ..frames import imported, namespace
from .base import Observer

FRAMEWORKS = ("torch", "tensorflow", "keras", "tf_keras")


class Runtime(Observer):
    title = "versions"
    interval_s = 1.0
    _said: dict[str, Any] | None = None

    def poll(self, now: float) -> None:
        loaded = {name: namespace(imported(name)) for name in FRAMEWORKS if imported(name)}
        versions = {name: str(names.get("__version__", "")) for name, names in loaded.items()}
        rank = os.environ.get("RANK", "")
        port = imported("tensorflow.python.util._pywrap_util_port")
        facts = {
            "python": sys.version.split()[0],
            "frameworks": versions,
            "rank": int(rank) if rank.isdecimal() else None,
            "onednn": bool(port and port.IsMklEnabled()),
        }
        if facts != self._said:
            self._said = facts
            self.outbox.record("Runtime", standing="runtime", **facts)
