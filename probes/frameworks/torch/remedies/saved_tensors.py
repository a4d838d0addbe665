"""Take over the tensors that autograd has saved, and evict those that nothing else can reach.

Until it is evicted, a saved tensor stays the very object that autograd had. After that nobody can
change it, so whatever gives back the same bytes gives the same gradients.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ....core.frames import imported
from ....core.signals import Ignoring
from ....core.unpatched import get_ident
from .. import operator_hooks

torch = imported("torch")
_RAW = "_raw_saved_"
_RELEASED = "Trying to backward through the graph a second time"


@contextlib.contextmanager
def bypassing_modes() -> Iterator[None]:
    """Run the block's operators as written, past our hooks and the job's modes and transforms."""
    switches = "DisableTorchFunction", "_DisableTorchDispatch", "_DisableAutocast"
    with contextlib.ExitStack() as stack:
        stack.enter_context(operator_hooks.unseen())
        for name in (*switches, "_DisableFuncTorch"):
            stack.enter_context(getattr(torch._C, name)())
        yield


def is_plain(tensor: Any) -> bool:
    """Return whether a tensor is an ordinary dense one, fully described by storage and layout."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout is torch.strided
        and (tensor.is_cpu or tensor.is_cuda)
        and not (tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg())
        and not tensor._is_zerotensor()
        and torch._C._has_storage(tensor)
        and not torch._is_functional_tensor(tensor)
    )


def bytes_of(storage: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _users_of(storage: Any) -> int:
    if hasattr(torch._C, "_storage_Use_Count"):
        return int(torch._C._storage_Use_Count(storage._cdata))
    # Older CPU builds lack that function. The count follows the object's vtable pointer.
    return ctypes.c_uint32.from_address(storage._cdata + ctypes.sizeof(ctypes.c_void_p)).value


class Layout(NamedTuple):
    dtype: Any
    offset: int
    shape: Any
    stride: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Any) -> Layout:
        return cls(tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride())

    def over(self, storage: Any) -> Any:
        empty = torch.empty(0, dtype=self.dtype, device=storage.device)
        return empty.set_(storage, self.offset, self.shape, self.stride)


class _Saved:
    """One saved tensor. Its node owns it, and drops it in the backward pass."""

    __slots__ = ("__weakref__", "buffer", "layout", "tensor", "version")

    def __init__(self, tensor: Any) -> None:
        self.tensor, self.version = tensor, tensor._version
        self.buffer: Buffer | None = None
        self.layout: Layout | None = None

    def unpack(self) -> Any:
        tensor = self.tensor
        with bypassing_modes():
            if tensor is None:
                assert self.layout and self.buffer and self.buffer.restore
                return self.layout.over(self.buffer.restore())
            # Autograd leaves this check to whoever has taken a tensor over.
            if tensor._version != self.version:
                raise RuntimeError(
                    "one of the variables needed for gradient computation has been modified by an "
                    f"inplace operation: {list(tensor.shape)} is at version {tensor._version}; "
                    f"expected version {self.version} instead."
                )
        return tensor


class Buffer:
    """One storage, and the saved tensors on it. It lives as long as they do."""

    __slots__ = ("__weakref__", "_saved", "key", "restore", "size")

    def __init__(self, storage: Any) -> None:
        self.key, self.size = storage._cdata, storage.nbytes()
        self.restore: Callable[[], Any] | None = None
        self._saved: list[weakref.ref[_Saved]] = []

    def add(self, saved: _Saved) -> None:
        saved.buffer = self
        self._saved.append(weakref.ref(saved))

    def _members(self) -> list[_Saved]:
        return [saved for saved in (reference() for reference in self._saved) if saved]

    def versions(self) -> set[int]:
        return {saved.version for saved in self._members()}

    def storage(self) -> Any:
        """Return the storage, or None if it was evicted or the job changed or replaced its data."""
        members = self._members()
        is_intact = all(
            saved.tensor is not None
            and saved.tensor._version == saved.version
            and saved.tensor.untyped_storage()._cdata == self.key
            for saved in members
        )
        return members[0].tensor.untyped_storage() if members and is_intact else None

    def _references(self) -> set[tuple[str, int]]:
        """Count the references to this buffer's tensors and storage, leaving out our own."""
        members = self._members()
        ours = Counter(id(saved.tensor) for saved in members)
        tensors = {id(saved.tensor): saved.tensor for saved in members}
        bases = {id(each._base): each._base for each in tensors.values() if each._is_view()}
        kinds = dict.fromkeys(tensors, "tensor") | dict.fromkeys(bases, "base")
        tensors.update(bases)
        bases.clear()
        found = {
            (
                kind,
                sys.getrefcount(tensors[key]) + weakref.getweakrefcount(tensors[key]) - ours[key],
            )
            for key, kind in kinds.items()
        }
        storage = members[0].tensor.untyped_storage()
        found.add(("storage", _users_of(storage) - len(tensors)))
        return {*found, ("storage object", sys.getrefcount(storage))}

    def is_unreachable(self) -> bool:
        """Return whether only the autograd graph refers to this buffer.

        A storage that NumPy has an alias of is recognised by not being resizable.
        """
        storage = self.storage()
        if storage is None or not storage.resizable() or self.size != storage.nbytes():
            return False
        del storage
        return self._references() <= _UNREACHABLE

    def evict(self, restore: Callable[[], Any]) -> None:
        self.restore = restore
        for saved in self._members():
            saved.layout = Layout.of(saved.tensor)
            saved.tensor = None
        self._saved.clear()


def _references_of_example(tensors: list[Any]) -> set[tuple[str, int]]:
    """Return the reference counts of an example tensor, as a baseline for `is_unreachable`.

    The tensor is popped from the list, so that the caller has no name for it.
    """
    saved = _Saved(tensors.pop())
    buffer = Buffer(saved.tensor.untyped_storage())
    buffer.add(saved)
    return buffer._references()


# They differ between versions of Python and PyTorch. Counted here, in the probe's thread, where
# none of the job's modes is on.
_UNREACHABLE = _references_of_example([torch.empty(2, device="cpu")])
_UNREACHABLE |= _references_of_example([torch.empty(2, device="cpu")[1:]])
_named = torch.empty(2, device="cpu")
if _references_of_example([_named.detach()]) <= _UNREACHABLE:
    raise RuntimeError("this PyTorch does not report what refers to a tensor")


@functools.lru_cache(maxsize=2048)
def _saved_names(kind: type) -> list[str]:
    return [name.removeprefix(_RAW) for name in dir(kind) if name.startswith(_RAW)]


def slots_of(node: Any) -> Iterator[tuple[str, Any]]:
    for name in _saved_names(node.__class__):
        with Ignoring(RuntimeError):  # a backward pass has released them
            raw = getattr(node, _RAW + name)
            yield from ((name, slot) for slot in (raw if type(raw) is tuple else (raw,)) if slot)


def _unpack_error(node: Any, name: str) -> str:
    """Return the error that backward would raise on reading this saved tensor, or "".

    Call it only for a tensor that has no hooks to run.
    """
    try:
        getattr(node, f"_saved_{name}", None)
    except RuntimeError as error:
        return str(error)
    return ""


def is_released(node: Any) -> bool:
    """Whether a backward pass that reaches this node can only raise."""
    return any(
        getattr(slot, "data", slot) is None
        and slot.unpack_hook is None
        and _RELEASED in _unpack_error(node, name)
        for name, slot in slots_of(node)
    )


_packing: dict[int, Any] = {}  # by thread: the tensor, and then what has taken it over


def _pack(given: Any) -> _Saved:
    # What is given may be an alias, which would miss a later assignment to the tensor's `data`.
    original = _packing[get_ident()]
    saved = _packing[get_ident()] = _Saved(given if original is None else original)
    return saved


def _take_over(slot: Any) -> _Saved | None:
    """Put our pack and unpack hooks on a saved tensor, and return its holder, or None on failure.

    The node keeps both hooks, so they are shared rather than made for each tensor.
    """
    _packing[get_ident()] = getattr(slot, "data", None)
    with Ignoring(RuntimeError):
        slot.register_hooks(_pack, _Saved.unpack)
    saved = _packing.pop(get_ident())
    return saved if type(saved) is _Saved else None


class Buffers:
    """Finds the saved tensors that are worth evicting, and groups them by storage."""

    def __init__(self, least_bytes: int) -> None:
        self._least_bytes = least_bytes
        self._by_storage: weakref.WeakValueDictionary[int, Buffer] = weakref.WeakValueDictionary()

    def _is_wanted(self, tensor: Any) -> bool:
        if not is_plain(tensor):
            return False
        whole, storage = tensor._base if tensor._is_view() else tensor, tensor.untyped_storage()
        is_weight = isinstance(whole, torch.nn.Parameter)
        return not is_weight and storage.resizable() and storage.nbytes() >= self._least_bytes

    def adopt(self, node: Any) -> list[Buffer]:
        """Take over a node's saved tensors, and return the new buffers. Needs `bypassing_modes`."""
        new = []
        for name, slot in slots_of(node):
            # Older versions cannot be asked, but refuse a tensor that is gone or has hooks.
            if not hasattr(slot, "data") or self._may_adopt(node, name, slot):
                saved = _take_over(slot)
                if saved is not None and self._is_wanted(saved.tensor):
                    storage = saved.tensor.untyped_storage()
                    buffer = self._by_storage.get(storage._cdata)
                    if buffer is None or buffer.storage() is None:
                        buffer = self._by_storage[storage._cdata] = Buffer(storage)
                        new.append(buffer)
                    buffer.add(saved)
        return new

    def _may_adopt(self, node: Any, name: str, slot: Any) -> bool:
        is_free = slot.unpack_hook is None
        return is_free and self._is_wanted(slot.data) and not _unpack_error(node, name)
