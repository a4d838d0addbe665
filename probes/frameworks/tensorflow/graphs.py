from __future__ import annotations

import weakref
from typing import Any

from ...core.frames import user_site
from ...observers.base import Observer
from .internals import OPS, SESSION, required

LOOK_S = 30.0


class Graphs(Observer):
    """The size of each tf.Graph that is run or added to, and the lines that add to it."""

    title = "graph growth"
    needs = "tensorflow"
    interval_s = 0.5

    def install(self, module: Any) -> None:
        self._graphs: dict[int, weakref.ref[Any]] = {}
        self.after(required(OPS).Graph, "_create_op_internal", self._op_added)
        self._session = required(SESSION).BaseSession
        self._look_at = 0.0

    def _track(self, graph: Any) -> None:
        known = self._graphs.get(id(graph))
        if known is None or known() is not graph:
            self._graphs[id(graph)] = weakref.ref(graph)

    def _session_ran(self, session: Any, *_: Any) -> None:
        self.temporary_patches.remove()
        self._track(session.graph)

    def _op_added(self, graph: Any, op_type: str = "", *_: Any) -> None:
        # A function's graph is finished when its trace is.
        if not graph.building_function:
            self._track(graph)
            self.outbox.activity("ops", user_site(), detail=op_type)

    def poll(self, now: float) -> None:
        # A graph that grows is seen anyway, so one run now and then is enough.
        if now >= self._look_at and not self.temporary_patches:
            self._look_at = now + LOOK_S
            self.temporary_patches.add(self._session, "_run", self.following(self._session_ran))
        sizes = []
        for key, reference in self._graphs.copy().items():
            graph = reference()
            if graph is None:
                del self._graphs[key]
            else:
                sizes.append(graph.version)
        if sizes:
            self.outbox.point("graph_ops", sum(sizes))
