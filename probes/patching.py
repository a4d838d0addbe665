"""Wrap the job's functions so that wrappers can come and go in any order.

Each patched attribute gets one stand-in, which calls a chain of layers. A layer takes the
function beneath it, then the call's own arguments. When the last layer leaves, the attribute is
the original again. A layer that is alone may carry a `shortcut` past itself.
"""

from __future__ import annotations

import _thread
import functools
import signal
from collections.abc import Callable
from time import monotonic
from types import MethodType, TracebackType
from typing import Any

from .dynamo import hide_probe_code
from .frames import imported
from .steps import MAX_UNSENT, Shortcut

Layer = Callable[..., Any]
_slots: dict[tuple[int, str], _Slot] = {}
_lock = _thread.RLock()
_CLOSED = Shortcut([])


def _stand_in(slot: _Slot, original: Any) -> Any:
    # Both take the shortcut themselves, since one more call would cost as much again.
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        shortcut = slot.shortcut
        if args and id(args[0]) == shortcut.subject and len(shortcut.stamps) < MAX_UNSENT:
            result = slot.original(*args, **kwargs)
            shortcut.stamps.append(monotonic())
            return result
        return slot.call(*args, **kwargs)

    chosen = stand_in
    torch = imported("torch")
    if torch and str(getattr(original, "__module__", "")).startswith("torch"):
        compiler = getattr(torch, "compiler", None)
        is_compiling = getattr(compiler, "is_dynamo_compiling", lambda: False)

        def torch_stand_in(*args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return original(*args, **kwargs)
            shortcut = slot.shortcut
            if args and id(args[0]) == shortcut.subject and len(shortcut.stamps) < MAX_UNSENT:
                result = slot.original(*args, **kwargs)
                shortcut.stamps.append(monotonic())
                return result
            return slot.call(*args, **kwargs)

        chosen = torch_stand_in
    functools.update_wrapper(chosen, original)
    # AutoGraph calls whatever carries this mark as it is, without converting it.
    chosen.__dict__["autograph_info__"] = None
    return chosen


class _Slot:
    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.name = owner, name
        self.inherited = name not in vars(owner)
        self.original = self.call = getattr(owner, name)
        self.layers: list[Layer] = []
        self.shortcut = _CLOSED
        self.stand_in = _stand_in(self, self.original)
        setattr(owner, name, self.stand_in)

    def rebuild(self) -> None:
        call = self.original
        for layer in self.layers:
            call = MethodType(layer, call)  # quicker to call than a partial
        self.call = call
        is_alone = len(self.layers) == 1
        self.shortcut = getattr(self.layers[0], "shortcut", _CLOSED) if is_alone else _CLOSED
        # Where the job has wrapped the stand-in in turn, it stays, and only passes calls on.
        if not self.layers and vars(self.owner).get(self.name) is self.stand_in:
            if self.inherited:
                delattr(self.owner, self.name)
            else:
                setattr(self.owner, self.name, self.original)
            del _slots[id(self.owner), self.name]


class Patches:
    """The layers that one observer or remedy has added."""

    def __init__(self) -> None:
        self._added: list[tuple[_Slot, Layer]] = []

    def __bool__(self) -> bool:
        return bool(self._added)

    def add(self, owner: Any, name: str, layer: Layer, *, innermost: bool = False) -> None:
        with _lock:
            hide_probe_code()
            slot = _slots.get((id(owner), name))
            if slot is None:
                slot = _slots[id(owner), name] = _Slot(owner, name)
            slot.layers.insert(0 if innermost else len(slot.layers), layer)
            slot.rebuild()
            self._added.append((slot, layer))

    def remove(self) -> None:
        with _lock:
            while self._added:
                slot, layer = self._added.pop()
                slot.layers.remove(layer)
                slot.rebuild()


def reset_after_fork() -> None:
    global _lock
    _lock = _thread.RLock()


def raised_by_signal_handler(error: BaseException) -> bool:
    """Handlers run wherever the main thread happens to be, and their errors belong to the job."""
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    functions = (getattr(each, "func", each) for each in handlers)  # through functools.partial
    codes = {getattr(each, "__code__", None) for each in functions}
    entry: TracebackType | None = error.__traceback__
    while entry is not None:
        if entry.tb_frame.f_code in codes:
            return True
        entry = entry.tb_next
    return False
