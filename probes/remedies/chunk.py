from __future__ import annotations

from typing import Protocol

from ..core.context import Task
from ..core.framework import FRAMEWORKS
from .base import Refusal, Remedy

HOST_BUDGET, GPU_BUDGET = 64 * 2**20, 512 * 2**20


class Chunker(Protocol):
    """The interface to one framework's part of `chunk`.

    Its constructor takes the remedy, and may raise Refusal.
    """

    def prepare(self) -> Task:
        """Get ready without changing the job, or raise Refusal."""

    def install(self) -> list[str]:
        """Hook the framework, and return the kinds of call that are covered, in words."""


class Chunk(Remedy):
    """The remedy that lowers the peak memory of large calls.

    It is active at once, but acts only on calls that need more than the budget.
    """

    def budget(self, on_gpu: bool) -> int:
        return self.options.budget or (GPU_BUDGET if on_gpu else HOST_BUDGET)

    def prepare(self) -> Task:
        self._announced: set[str] = set()
        self._chunkers: list[Chunker] = []
        self.target = self.options.target
        titles = sorted(
            (each.title for each in FRAMEWORKS if self.name in each.adapters), reverse=True
        )
        reason = f"The job has imported neither {' nor '.join(titles)}."
        for adapter in self.adapters():
            try:
                chunker = adapter(self)
                yield from chunker.prepare()
                self._chunkers.append(chunker)
            except Refusal as refusal:  # the job may train with another framework
                reason = str(refusal)
        if not self._chunkers:
            raise Refusal(reason)

    def install(self) -> None:
        covered = [kind for chunker in self._chunkers for kind in chunker.install()]
        budget = f"{self.budget(False) / 2**20:,.4g} MiB of memory"
        if self.options.budget is None:
            budget += f" ({GPU_BUDGET // 2**20} MiB on a GPU)"
        self.detail = f"chunk now acts on {' and '.join(covered)} that need over {budget}."

    def announce(self, text: str) -> None:
        """Tell the user, once, of something that the remedy has begun to do."""
        if text not in self._announced:
            self._announced.add(text)
            self.outbox.record("Notice", standing=text, text=text)
