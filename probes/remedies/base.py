from __future__ import annotations

from collections.abc import Callable, Iterator
from time import monotonic
from typing import TYPE_CHECKING, Any

from ..core.component import Part, describe
from ..core.frames import Site

if TYPE_CHECKING:
    from ..probe import Probe


class Refusal(Exception):
    """The remedy does not fit this job, or could change its results."""


class Remedy(Part):
    """`prepare` changes nothing. `install` hooks the job, whose own thread then does the work."""

    name = ""
    needs_steps = False

    def __init__(self, probe: Probe, options: dict[str, Any]) -> None:
        super().__init__(probe)
        self.options = options
        self.target: str | None = None
        self.site: Site | None = None
        self.detail = ""
        self.waiting_for: str | None = None  # the safe point that must come before it is in force
        self.armed_at = float("inf")  # from then on it counts as in force even without that
        self.outcome: tuple[str, str] | None = None  # why it ended by itself
        self.pending = True

    def prepare(self) -> Iterator[float]:
        """Find the target, or raise Refusal. Yields pauses, since it may have to watch the job."""
        yield from ()

    def watch_for(
        self, seen: Callable[[], object], seconds: float, otherwise: str
    ) -> Iterator[float]:
        deadline = monotonic() + seconds
        while not seen() and self.active:
            if monotonic() > deadline:
                raise Refusal(otherwise)
            yield 0.02
        if self.outcome:
            raise Refusal(self.outcome[1])

    def install(self) -> None:
        raise NotImplementedError

    def finish(self, state: str, detail: str) -> None:
        """End from the job's thread, leaving the job on its original path."""
        self.remove()
        self.outcome = state, detail
        if not self.pending:
            self.outbox.record("RemedyEvent", remedy=self.name, state=state, detail=detail)

    def fail(self, error: Exception) -> None:
        if isinstance(error, Refusal):
            self.finish("refused" if self.pending else "failed", str(error))
        else:
            self.finish("failed", f"{describe(error)}. The job went back to its original path.")

    def done_once(self, and_then: str) -> None:
        """The first run is over. With the `once` option, so is the remedy."""
        if self.options.get("once"):
            self.finish("applied", self.detail)
        else:
            self.detail += f" {and_then}"
        self.waiting_for = None


def is_recent_torch(torch: Any) -> bool:
    return hasattr(torch.UntypedStorage, "resizable")


def require_recent_torch(torch: Any, otherwise: str) -> None:
    if not is_recent_torch(torch):
        raise Refusal(
            f"PyTorch {torch.__version__} does not tell which tensors share memory with NumPy, so "
            f"this cannot be done safely. {otherwise}"
        )
