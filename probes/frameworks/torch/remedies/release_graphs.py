"""Free the memory of PyTorch's graphs, while every backward pass does what it would have done.

What a graph has saved moves to disk. A graph is dropped only if backward passes have already
released so much of it that another could only raise, and what takes its place raises too.
"""

from __future__ import annotations

import functools
import weakref
from collections import deque
from collections.abc import Iterator
from time import monotonic
from typing import Any

from ....core import memory
from ....core.frames import imported
from ....remedies.disk import Disk
from ....remedies.release_tapes import Releaser, ReleaseTapes
from .saved_tensors import Buffer, Buffers, bypassing_modes, bytes_of, is_plain, is_released
from .spill_files import Extent, SpillFiles

torch = imported("torch")
LEAST_BYTES = 2**11  # taking a smaller tensor over would cost nearly as much
TRIM_EVERY_BYTES = 2**23
MAX_LEAVES = 10_000
MOST_REFUSALS = 100  # in one step
_MARK, _LEAVES = "mlwatch", "mlwatch leaves"  # in a node's metadata
_ADOPTED, _STAND_IN = "adopted", "stand-in"


@functools.cache
def _spent_history(name: str) -> Any:
    class Spent(torch.autograd.Function):  # type: ignore[misc,name-defined]
        @staticmethod
        def forward(context: Any, tensor: Any, *_: Any) -> Any:
            context.mark_dirty(tensor)
            return tensor

        @staticmethod
        def backward(context: Any, _: Any) -> Any:
            raise RuntimeError(
                "Trying to backward through the graph a second time (or directly access saved "
                "tensors after they have already been freed). Saved intermediate values of the "
                "graph are freed when you call .backward() or autograd.grad()."
            )

    Spent._backward_cls.__name__ = name  # which a tensor shows when it is printed
    return Spent


def _search(head: Any) -> Iterator[None]:
    """Check whether every path from `head` to a leaf passes a node that backward has released.

    If so, the leaves are stored in `head`'s metadata. This yields at each node.
    """
    ahead, seen = [head], {head}
    behind: list[Any] = []
    leaves: dict[int, Any] = {}
    opened: set[Any] = set()  # a node that is blocked on one way may be open on another
    while ahead or behind:
        is_blocked = not ahead
        node = (behind if is_blocked else ahead).pop()
        if not node.next_functions:
            if not is_blocked or not hasattr(node, "variable") or len(leaves) > MAX_LEAVES:
                return
            leaves[id(node.variable)] = node.variable
        elif _LEAVES in node.metadata:
            leaves.update(node.metadata[_LEAVES])
        else:
            earlier = {each for each, _ in node.next_functions if each is not None}
            if is_blocked or is_released(node):
                behind += earlier - seen
            else:
                # The newest is taken first: in a live graph, it soon leads to a leaf.
                ahead += sorted(earlier - opened, key=lambda each: each._sequence_nr())
                opened |= earlier
            seen |= earlier
        yield None
    head.metadata[_LEAVES] = leaves


def _restore(extent: Extent, device: Any) -> Any:
    raw = torch.empty(extent.size, dtype=torch.uint8, device="cpu")
    extent.read_into(raw.data_ptr())
    return raw.to(device).untyped_storage()


class Graphs(Releaser):
    """Frees the graphs of kept tensors, by dropping spent ones and moving saved tensors to disk.

    Its methods run in the job's thread, between steps.
    """

    def __init__(self, remedy: ReleaseTapes) -> None:
        super().__init__(remedy, torch.Tensor, is_thread_safe=False)
        self._moved_bytes = self._dropped = self._trimmed_at = 0
        self._files = SpillFiles(Disk(remedy.context, remedy.options.budget))
        self._buffers = Buffers(LEAST_BYTES)
        self._unvisited: list[Any] = []
        # Those that the job could still reach when they were last looked at.
        self._waiting: deque[weakref.ref[Buffer]] = deque()
        self._long_search: Iterator[None] | None = None

    def is_searching(self) -> bool:
        return self._long_search is not None

    def progress(self) -> str | None:
        where = f"the graphs in {self.remedy.target}"
        if self._moved_bytes:
            return (
                f"Moving the saved tensors of {where} to {self._files.folder}, up to "
                f"{self._files.budget / 2**20:,.0f} MiB. backward() still works on them."
            )
        return f"Dropping {where} that backward has used up." if self._dropped else None

    def release(self, thing: Any, container: Any, is_unused: bool) -> None:
        with bypassing_modes():
            node = thing.grad_fn if is_plain(thing) else None
            if node is None or node.metadata.get(_MARK) == _STAND_IN:
                return
            is_observed = thing._backward_hooks or thing.retains_grad
            may_drop = not (is_observed or thing._is_view() or torch.is_inference_mode_enabled())
            if may_drop and self._is_spent(node, self.remedy.deadline):
                self._drop(thing)
            elif _MARK not in node.metadata:
                self._unvisited.append(node)

    def _is_spent(self, node: Any, deadline: float) -> bool:
        search = _search(node)
        for _ in search:
            if monotonic() > deadline:
                # It goes on at later steps, and the search from a later head stops at its mark.
                self._long_search = self._long_search or search
                break
        return _LEAVES in node.metadata

    def _drop(self, tensor: Any) -> None:
        """Replace a tensor's spent graph with one node that raises in a backward pass.

        That node leads to the same leaves, so that asking for their gradients raises too.
        """
        stand_in = _spent_history(type(tensor.grad_fn).__name__)
        leaves = tensor.grad_fn.metadata[_LEAVES]
        if leaves and all(leaf.requires_grad for leaf in leaves.values()):
            with torch.enable_grad(), torch.autograd._unsafe_preserve_version_counter(tensor):
                stand_in.apply(tensor.detach_(), *leaves.values())
            tensor.grad_fn.metadata.update({_MARK: _STAND_IN, _LEAVES: leaves})
            self._dropped += 1

    def work(self, seconds: float) -> None:
        deadline = monotonic() + seconds
        with bypassing_modes():
            while (self._unvisited or self._long_search) and monotonic() < deadline - seconds / 2:
                if self._unvisited:
                    self._visit(self._unvisited.pop())
                if self._long_search and next(self._long_search, True):
                    self._long_search = None
            refusals = 0
            for _ in range(len(self._waiting)):
                if refusals > MOST_REFUSALS or monotonic() > deadline:
                    break
                buffer = self._waiting.popleft()()
                if buffer is not None and buffer.storage() is not None and not self._move(buffer):
                    self._waiting.append(weakref.ref(buffer))
                    refusals += 1
        # The nodes that stay lie between the holes, so malloc would keep these for ever.
        if self._moved_bytes - self._trimmed_at > TRIM_EVERY_BYTES:
            self._trimmed_at = self._moved_bytes
            memory.trim_heap()

    def _visit(self, node: Any) -> None:
        if node.next_functions and node.metadata.get(_MARK) is None and not is_released(node):
            node.metadata[_MARK] = _ADOPTED
            self._unvisited += [each for each, _ in node.next_functions if each is not None]
            self._waiting.extendleft(map(weakref.ref, self._buffers.adopt(node)))

    def _move(self, buffer: Buffer) -> bool:
        if not buffer.is_unreachable():
            return False
        raw = bytes_of(buffer.storage())
        if raw.is_cuda:
            torch.cuda.synchronize(raw.device)  # another stream may still be writing it
        on_host = raw.cpu()
        extent = self._files.write(on_host.data_ptr(), buffer.size)
        buffer.evict(functools.partial(_restore, extent, raw.device))
        self._moved_bytes += buffer.size
        return True
