"""Close looks at a few steps, taken on suspicion and switched off again."""

from __future__ import annotations

from time import monotonic
from typing import TYPE_CHECKING

from ..frameworks.torch.backward_trace import BackwardTrace
from .base import Trace
from .lines import LineTrace

if TYPE_CHECKING:
    from ..commands import Request
    from ..probe import Probe, Task

TRACES: dict[str, type[Trace]] = {"lines": LineTrace, "backward": BackwardTrace}
LONGEST_S = 60.0
_running = False


def run(probe: Probe, request: Request) -> Task:
    global _running
    if _running:
        request.reply(declined="another trace is running")
        return
    what, device = request.text("what"), request.text("device") or "cpu"
    trace, declined, _running = TRACES[what](probe), None, True
    try:
        declined = trace.start(device)
        deadline = monotonic() + LONGEST_S
        while not declined and trace.active and request.peer.connected and monotonic() < deadline:
            yield 0.05
    finally:
        _running = False
        trace.stop()
        if trace.result:
            probe.outbox.record("Trace", what=what, device=device, **trace.result)
            probe.send(monotonic())
        request.reply(declined=declined)
