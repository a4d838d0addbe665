from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterator
from itertools import islice
from time import monotonic
from typing import Any

from ..census.roots import resolve
from ..census.shapes import Shape, attributes_of, is_users_class
from ..census.tally import Root
from ..frames import imported
from .base import Refusal, Remedy

INTERVAL_S = 0.02
BACKLOG_PER_STEP = 2000
RECHECKED = 4  # the newest items may still have had another name at the last step
MAX_DEPTH = 3


def _unshared(things: list[Any]) -> list[bool]:
    """Whether each has just one owner besides this list. Another name is another possible use."""
    things.append(object())
    counts = [sys.getrefcount(thing) for thing in things]
    things.pop()
    return [count <= counts[-1] + 1 for count in counts[:-1]]


def _newest_first(container: Any) -> Iterator[Any] | None:
    if isinstance(container, (list, deque, tuple)):
        return reversed(container)
    return reversed(dict.values(container)) if isinstance(container, dict) else None


class ReleaseTapes(Remedy):
    """The monitor has shown from the source that the holders' graphs are never differentiated."""

    name = "release-tapes"
    needs_steps = True

    def prepare(self) -> Iterator[float]:
        keys = [(scope, path) for scope, path in self.options.get("holders", ())]
        self._unseen = keys
        self._addresses: list[tuple[Root, list[str]]] = []
        self._look_up()
        if not self._addresses and not self.options.get("standby"):
            raise Refusal("The holder is no longer there.")
        self.target = ", ".join(path for _, path in keys)
        self._torch, self._tensorflow = imported("torch"), imported("tensorflow")
        self._swept: dict[int, tuple[int, int]] = {}  # by holder: its length, and what is left
        self._shapes: dict[type, Shape | None] = {}
        self._released = self._idle_steps = 0
        self._due = 0.0
        yield from ()

    def _look_up(self) -> None:
        addresses = self.probe.censuses.addresses.copy()
        self._addresses += [addresses[key] for key in self._unseen if key in addresses]
        self._unseen = [key for key in self._unseen if key not in addresses]

    def install(self) -> None:
        # The holders fill in other ranks only, so there is no first release to wait for.
        if self.options.get("standby"):
            self.detail = f"Standing by: nothing piles up in {self.target} in this rank."
        else:
            self.waiting_for = "the end of a step"
        self.after_each_step(self._on_step)

    def _on_step(self) -> None:
        if monotonic() < self._due:
            return
        if self._unseen and self.options.get("standby"):
            self._look_up()
        for number, (root, labels) in enumerate(self._addresses):
            found = [resolve(root, labels)]
            if _newest_first(found[0]) is None:
                self._release(found, 0)
            else:
                self._sweep(number, found[0])
        self._due = monotonic() + INTERVAL_S
        if self.waiting_for and self._released:
            self.detail = f"Releasing what {self.target} holds, after each step."
            self.waiting_for = None
        elif self.waiting_for:
            self._idle_steps += 1
            if self._idle_steps > 20:
                raise Refusal(
                    f"What {self.target} holds has other names too, or is a view, so it cannot "
                    "be released safely."
                )

    def _sweep(self, number: int, container: Any) -> None:
        """The new items, and some of those from before the remedy, so that no step waits long."""
        length = len(container)
        earlier_length, backlog = self._swept.get(number, (length, length))
        fresh = 3 * max(length - earlier_length, 0) + RECHECKED
        done = max(length - backlog, 0)
        for start, stop in ((0, fresh), (done, done + BACKLOG_PER_STEP if backlog else done)):
            if stop > start:
                self._release(
                    list(islice(_newest_first(container) or (), start, stop)), 1, container
                )
        self._swept[number] = length, max(backlog - BACKLOG_PER_STEP, 0)

    def _release(self, things: list[Any], depth: int, container: Any = None) -> None:
        forced = self.options.get("force")
        for alone, thing in zip(_unshared(things), things):
            if self._torch and isinstance(thing, self._torch.Tensor):
                if thing.grad_fn is not None and (alone or forced):
                    self._detach(thing, container)
            elif self._tensorflow and isinstance(thing, self._tensorflow.GradientTape):
                if thing._tape is not None and not thing._recording and (alone or forced):
                    thing._tape = None
                    self._released += 1
            elif (alone or forced) and depth < MAX_DEPTH:
                self._release(self._parts(thing), depth + 1, thing)

    def _detach(self, tensor: Any, container: Any) -> None:
        if not tensor._is_view():
            tensor.detach_()
        elif type(container) in (list, dict):
            # A view cannot be detached in place, so its slot gets a detached twin.
            keys = range(len(container)) if type(container) is list else container
            key = next(key for key in reversed(keys) if container[key] is tensor)
            container[key] = tensor.detach()
        else:
            return
        self._released += 1

    def _parts(self, thing: Any) -> list[Any]:
        items = _newest_first(thing)
        if items is not None:
            return list(islice(items, 64))
        kind = type(thing)
        if kind not in self._shapes:
            # Only the user's own records are opened: their uses are what the proof covers.
            own = kind.__name__ == "SimpleNamespace" or is_users_class(kind)
            self._shapes[kind] = Shape(kind) if own else None
        shape = self._shapes[kind]
        return [value for _, value in attributes_of(thing, shape)] if shape else []
