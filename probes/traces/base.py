from __future__ import annotations

from typing import Any

from ..core.component import Part


class Trace(Part):
    """Starts and stops itself in the job's own thread, between steps."""

    result: dict[str, Any] | None = None

    def start(self, device: str) -> str | None:
        """Returns the reason why it cannot run in this job, if there is one."""
        raise NotImplementedError

    def stop(self) -> None:
        """Called from the probe's thread when time is up or the monitor has left."""
        self.remove()
