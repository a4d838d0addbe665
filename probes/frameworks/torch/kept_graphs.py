"""Count the backward passes that keep their graph, by `retain_graph` or `create_graph`."""

from __future__ import annotations

from typing import Any

from ...core.frames import user_site
from ...observers.suspects import OnSuspicion
from .internals import backward_entry


class KeptGraphs(OnSuspicion):
    title = "backward passes"

    def hook(self) -> None:
        self.temporary_patches.add(*backward_entry(), self.preceding(self._backward))

    def _backward(self, *args: Any, **kwargs: Any) -> None:
        # `autograd.grad` stores no gradient, and so ties nothing to the graph.
        if kwargs.get("accumulate_grad") is False:
            return
        options = {**dict(zip(("retain_graph", "create_graph"), args[2:])), **kwargs}
        if options.get("create_graph") is True:
            self.outbox.activity("create-graph", user_site())
        elif options.get("retain_graph") is True:
            self.outbox.activity("retain-graph", user_site())
