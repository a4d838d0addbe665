from __future__ import annotations

from typing import Any

from ..core.component import Component


class Trace(Component):
    """Starts and stops itself in the job's own thread, between steps."""

    result: dict[str, Any] | None = None

    def start(self, device: str) -> str | None:
        """Returns the reason why it cannot run in this job, if there is one."""
        raise NotImplementedError
