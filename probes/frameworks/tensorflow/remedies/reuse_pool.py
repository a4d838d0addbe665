"""Keep the ops that a loop has built and let go of, so that they can be reused unnoticed.

While the job holds an op, or one that depends on it, it could feed that op or differentiate by it.
Reusing the op would then change what the job sees.
"""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

MAX_OPS = 20_000


class _Op(NamedTuple):
    key: bytes | None  # None for an op that is never reused
    needs: list[int]
    references: int  # when only TensorFlow has it


def _references(graph: Any, number: int) -> int:
    """Counts references to an op and its outputs, less those that building the graph adds."""
    op = graph._nodes_by_id[number]
    count = sys.getrefcount(op)
    for output in op.outputs:
        count += sys.getrefcount(output)
        if not graph.is_feedable(output):
            count -= 1
        users = {user._id: user for user in output.consumers()}
        for user in users.values():
            count -= list(map(id, user._inputs_val or ())).count(id(output))
    return count


class Pool:
    """Tracks which of a graph's ops the job still uses, and which are free to reuse.

    Ops are stored by number, since a reference to one would count as the job's.
    """

    def __init__(self) -> None:
        self._in_use: dict[int, _Op] = {}
        self._free: dict[bytes, list[tuple[int, _Op]]] = {}
        self._size = 0

    def add(self, graph: Any, number: int, key: bytes | None) -> None:
        """Start tracking a new op. Call this before anything else refers to it."""
        references = _references(graph, number)
        op = graph._nodes_by_id[number]
        needs = [each._id for each in (*(tensor.op for tensor in op.inputs), *op.control_inputs)]
        if key is not None and self._size < MAX_OPS:
            self._size += 1
        else:
            key = None
        self._in_use[number] = _Op(key, needs, references)

    def take(self, graph: Any, key: bytes | None) -> Any:
        free = self._free.get(key) if key else None
        if not free:
            return None
        number, entry = free.pop()
        op = graph._nodes_by_id[number]
        self._in_use[number] = entry
        for output in op.outputs:
            graph._unfeedable_tensors.discard(output)  # as a new op's would be
        return op

    def never_reuse(self, number: int) -> None:
        if number in self._in_use:
            self._in_use[number] = self._in_use[number]._replace(key=None)

    @property
    def is_over_limit(self) -> bool:
        return len(self._in_use) > MAX_OPS

    def take_back(self, graph: Any) -> None:
        needed: set[int] = set()
        for number in sorted(self._in_use, reverse=True):
            entry = self._in_use[number]
            if number in needed or _references(graph, number) > entry.references:
                needed.update(entry.needs)
                continue
            del self._in_use[number]
            if entry.key:
                self._free.setdefault(entry.key, []).append((number, entry))
