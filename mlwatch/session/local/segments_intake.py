"""Takes in snapshots of a GPU's segments, whichever monitor has asked for them."""

from __future__ import annotations

import msgspec

from mlwatch.probes.wire import Message
from mlwatch.recording.records import GpuSegments
from mlwatch.session.local.intake import Intake


class SegmentsIntake(Intake):
    def _take(self, message: Message, shift: float, worker: int | None) -> None:
        if message["type"] == "GpuSegments":
            t = min(max(message["t"] + shift, 0.0), self._journal.now())
            self._journal.add(msgspec.convert(message | {"t": t}, GpuSegments))
        else:
            super()._take(message, shift, worker)
