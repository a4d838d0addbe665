"""After each step, go through the holders, and release the graphs and tapes that are in them."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterator
from itertools import islice
from time import monotonic
from typing import TYPE_CHECKING, Any

from ..census.classes import Shape
from ..census.referents import attributes_of
from ..core.atomic import MOVED_ON, Query, ask, constant, read
from ..core.frames import imported
from ..core.waiting import users_threads_wait
from .base import Refusal, Remedy, require_recent_torch

if TYPE_CHECKING:
    from ..frameworks.torch.remedies.release_graphs import Graphs

INTERVAL_S = 0.02
SHORTEST_SLICE_S, SHARE_OF_STEP = 0.01, 0.3
RECHECKED = 4  # the newest items may still have had another name at the last step
OLDER_PER_STEP = 200
MAX_DEPTH, MAX_PARTS = 3, 64
PATIENCE_STEPS, PATIENCE_S = 20, 15.0
_CONTAINERS = (list, deque, tuple, dict)


class _EmptiedTape:
    """Takes the place of a tape's record. TensorFlow would start a new one in place of None."""

    def __init__(self, watched: Any) -> None:
        self._watched = watched

    def watched_variables(self) -> Any:
        return self._watched

    def __bool__(self) -> bool:
        return False

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise RuntimeError("mlwatch's release-tapes has emptied this tape, so it has no gradients.")


def _have_one_name(things: list[Any]) -> list[bool]:
    """Whether each has just one owner besides this list. Another name is another possible use."""
    things.append(object())
    counts = [sys.getrefcount(thing) for thing in things]
    things.pop()
    return [count <= counts[-1] + 1 for count in counts[:-1]]


def _container_kind(thing: Any) -> Any:
    return next((kind for kind in _CONTAINERS if issubclass(type(thing), kind)), None)


def _newest_first(container: Any, start: int, stop: int) -> list[Any]:
    kind = _container_kind(container)
    if kind in (list, tuple):
        end = max(kind.__len__(container) - start, 0)
        return [*reversed(kind.__getitem__(container, slice(max(end - stop + start, 0), end)))]
    items = reversed(dict.values(container)) if kind is dict else deque.__reversed__(container)
    return list(islice(items, start, stop))


class _Holder:
    def __init__(self, ways: list[Query], is_checked: bool) -> None:
        """`is_checked`: the monitor has shown from the source that its tapes are not used again."""
        self.ways, self.is_checked = ways, is_checked
        self._length: int | None = None
        self._older = 0

    def has_second_name(self) -> bool:
        """Of any container on its path. Other objects are followed by attribute, in the source."""
        # One reference is its owner's, and one the query's.
        ways = (way for way in self.ways if issubclass(read(ask(type, way)), _CONTAINERS))
        return any(read(ask(sys.getrefcount, way)) > 2 for way in ways)

    def next_items(self) -> list[Any]:
        """The new ones, and some older ones in turn, so that no step waits long."""
        holder = read(self.ways[-1])
        kind = _container_kind(holder)
        if kind is None:
            return [holder]
        length = kind.__len__(holder)
        added = length - self._length if self._length is not None else 0
        fresh, self._length = max(added, 0) + RECHECKED, length
        start = max(self._older + max(added, 0), fresh)
        self._older = start + OLDER_PER_STEP if start + OLDER_PER_STEP < length else 0
        return _newest_first(holder, 0, fresh) + _newest_first(
            holder, start, start + OLDER_PER_STEP
        )


class ReleaseTapes(Remedy):
    name = "release-tapes"
    needs_steps = True
    _graphs: Graphs | None = None

    def prepare(self) -> Iterator[float]:
        self._unseen = [(scope, path) for scope, path in self.options.get("holders", ())]
        self._checked = {(scope, path) for scope, path in self.options.get("checked", ())}
        has_graphs = not self._checked.issuperset(self._unseen)
        self.target = ", ".join(path for _, path in self._unseen)
        self._holders: list[_Holder] = []
        self._look_up()
        if not self._holders and not self.options.get("standby"):
            raise Refusal("The holder is no longer there.")
        self._torch, self._tensorflow = imported("torch"), imported("tensorflow")
        self._is_forced = bool(self.options.get("force"))
        # A job that keeps tapes may have imported PyTorch for its data alone.
        if self._torch and not self._is_forced and has_graphs:
            require_recent_torch(self._torch, "--force drops the graphs for good instead.")
            from ..frameworks.torch.remedies.release_graphs import Graphs
            from ..frameworks.torch.remedies.spill_files import SpillFiles, choose_folder

            self._files = SpillFiles(choose_folder(), self.options.get("budget"))
            self._graphs = Graphs(self._files)
        self._shapes: dict[int, Shape] = {}
        self._discarded = self._idle_steps = 0
        self._obstacle, self._due = "", 0.0
        yield from ()

    def _look_up(self) -> None:
        known = self.probe.censuses.addresses.copy()
        self._holders += [_Holder(known[k], k in self._checked) for k in self._unseen if k in known]
        self._unseen = [key for key in self._unseen if key not in known]

    def install(self) -> None:
        # The holders fill in other ranks only, so there is no first release to wait for.
        if self.options.get("standby"):
            self.detail = f"Standing by: nothing piles up in {self.target} in this rank."
        else:
            self.waiting_for, self._answer_by = "the end of a step", monotonic() + PATIENCE_S
        self.after_each_step(self._on_step)

    def remove(self) -> None:
        super().remove()
        self._graphs = None  # and with it the nodes that it had still to visit

    def fail(self, error: Exception) -> None:
        from ..frameworks.torch.remedies.spill_files import DiskFull

        if isinstance(error, DiskFull):
            error = Refusal(f"{error} It has stopped, and what it has moved can still be read.")
        super().fail(error)

    def _on_step(self) -> None:
        graphs = self._graphs
        if monotonic() < self._due:
            return
        if self._unseen and self.options.get("standby"):
            self._look_up()
        if self._torch and not users_threads_wait():
            self._obstacle = "Another of the job's threads is always at work, and may be using it."
        else:
            slice_s = max(SHORTEST_SLICE_S, SHARE_OF_STEP * self.steps.duration)
            self._deadline = monotonic() + slice_s / 2
            for holder in self._holders:
                self._sweep(holder)
            if graphs:
                graphs.work(slice_s)
        self._due = monotonic() + INTERVAL_S
        if self.waiting_for:
            self._answer(graphs)

    def _answer(self, graphs: Graphs | None) -> None:
        if graphs and graphs.moved_bytes:
            self.detail = (
                f"Moving what the graphs in {self.target} have saved to {self._files.folder}, "
                f"up to {self._files.budget / 2**20:,.0f} MiB. The graphs stay whole."
            )
        elif graphs and graphs.dropped:
            self.detail = f"Dropping the graphs in {self.target} that backward has used up."
        elif self._discarded:
            self.detail = f"Releasing what {self.target} holds for good, after each step."
        elif graphs and graphs.is_searching and monotonic() < self._answer_by:
            return
        elif graphs and graphs.is_searching:
            self.detail = f"Going through the long graphs in {self.target}, a part at each step."
        else:
            self._idle_steps += 1
            if self._idle_steps > PATIENCE_STEPS:
                why = self._obstacle or "What its graphs have saved is tiny or in use elsewhere."
                raise Refusal(
                    f"Nothing in {self.target} can be released safely. {why} Use --force only if "
                    "you know that no gradient is ever taken through it."
                )
            return
        self.waiting_for = None

    def _sweep(self, holder: _Holder) -> None:
        try:
            may_empty = holder.is_checked and not holder.has_second_name()
            things = holder.next_items()
        except MOVED_ON:  # its function is not running just now
            return
        self._release(things, read(holder.ways[-1]) if self._is_forced else None, may_empty, 0)

    def _release(self, things: list[Any], container: Any, may_empty: bool, depth: int) -> None:
        for is_alone, thing in zip(_have_one_name(things), things):
            kind = type(thing)
            if self._torch and issubclass(kind, self._torch.Tensor):
                if self._graphs:
                    self._graphs.take(thing, self._deadline)
                elif self._is_forced:
                    self._detach(thing, container)
            elif self._tensorflow and issubclass(kind, self._tensorflow.GradientTape):
                self._empty(thing, may_empty and is_alone)
            elif depth < MAX_DEPTH:
                self._release(self._parts(thing), thing, may_empty and is_alone, depth + 1)

    def _empty(self, tape: Any, is_unused: bool) -> None:
        if not tape._tape or tape._recording:
            return
        if is_unused or self._is_forced:
            tape._tape = _EmptiedTape(tape._tape.watched_variables())
            self._discarded += 1
        else:
            self._obstacle = "Its tapes, or what they are in, have a second name."

    def _detach(self, tensor: Any, container: Any) -> None:
        if tensor.grad_fn is None:
            return
        if not tensor._is_view():
            tensor.detach_()
        elif type(container) in (list, dict):
            # A view cannot be detached in place, so its slot gets a detached twin.
            keys = range(len(container)) if type(container) is list else container
            key = next(key for key in reversed(keys) if container[key] is tensor)
            container[key] = tensor.detach()
        else:
            return
        self._discarded += 1

    def _parts(self, thing: Any) -> list[Any]:
        if _container_kind(thing):
            return _newest_first(thing, 0, MAX_PARTS)
        shape = self._shapes.get(id(type(thing)))
        if shape is None:
            shape = self._shapes[id(type(thing))] = Shape(type(thing))
        # Only the user's own records are opened: their uses are what the check of a tape covers.
        if not shape.is_users and shape.name != "SimpleNamespace":
            return []
        return [read(part.way) for part in attributes_of(constant(thing), shape)]
