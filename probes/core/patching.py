"""Wrap the job's functions so that wrappers can come and go in any order.

Each patched attribute gets one stand-in, which calls a chain of layers. A layer takes the
function beneath it, then the call's own arguments. When the last layer leaves, the attribute is
the original again. A layer that is alone may carry a `shortcut` past itself, and the
set of threads that are `inside` it, whose nested calls it need not see. Those cost nothing at all
if it says that it `has_one_thread`. A layer made by `around` adds no frame to any call.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from time import monotonic
from types import FunctionType, MethodType
from typing import Any

from .atomic import Query
from .framework import FRAMEWORKS, hide_probe_code
from .steps import MAX_UNSENT, Shortcut
from .unpatched import RLock, get_ident

Layer = Callable[..., Any]
_slots: dict[tuple[int, str], _Slot] = {}
_lock = RLock()
_CLOSED = Shortcut([])


def _stand_in(slot: _Slot, original: Any) -> Any:
    checks = (framework.compiling_check(original) for framework in FRAMEWORKS)
    is_compiling = next(filter(None, checks), None)

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        if is_compiling is not None and is_compiling():
            return original(*args, **kwargs)
        # It takes the shortcut itself, since one more call would cost as much again.
        shortcut = slot.shortcut
        if args and id(args[0]) == shortcut.subject and len(shortcut.stamps) < MAX_UNSENT:
            result = slot.original(*args, **kwargs)
            shortcut.stamps.append(monotonic())
            return result
        return slot.call(*args, **kwargs)

    functools.update_wrapper(stand_in, original)
    for framework in FRAMEWORKS:
        vars(stand_in).update(framework.stand_in_marks)
    return stand_in


class _OutermostOnly:
    """A descriptor that wraps only a method's outermost call.

    Nested calls get the original method, so a recursive model's stack grows no deeper.
    """

    def __init__(self, slot: _Slot, inside: set[int]) -> None:
        self._original, self._stand_in, self._inside = slot.original, slot.stand_in, inside
        functools.update_wrapper(self, slot.original)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self._stand_in  # the job may keep this one, or put it back later
        return MethodType(
            self._original if get_ident() in self._inside else self._stand_in, instance
        )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._stand_in(*args, **kwargs)


class _Frameless(_OutermostOnly):
    """A descriptor like `_OutermostOnly`, for a method with several wrappers or one from `around`.

    Those from `around` act when the method is looked up, and not when it is called.
    """

    def __init__(self, slot: _Slot) -> None:
        super().__init__(slot, set())
        self._insides = [vars(each).get("inside", ()) for each in slot.layers if _adds_frames(each)]
        self._begins = [vars(each)["begin"] for each in slot.layers if not _adds_frames(each)]

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self._stand_in
        thread = get_ident()
        is_nested = all(thread in inside for inside in self._insides)
        method = MethodType(self._original if is_nested else self._stand_in, instance)
        for begin in self._begins:
            begin(method)
        return method


def _adds_frames(layer: Layer) -> bool:
    return not hasattr(layer, "begin")


def _spares_frames(layer: Layer) -> bool:
    return hasattr(layer, "inside") or not _adds_frames(layer)


def around(begin: Callable[[Any], Query | None]) -> Layer:
    """Return a wrapper that marks the start and end of a method's calls, and adds no stack frame.

    `begin` is given the instance, and returns the query to evaluate at the end. The end is known
    from the bound method, which Python frees as the call returns or raises.
    """
    watches: list[weakref.ref[Any]] = []

    def watch(method: MethodType) -> None:
        while watches and watches[-1]() is None:
            watches.pop()
        if end := begin(method.__self__):
            # No Python may run there: an error from a signal handler would be lost.
            watches.append(weakref.ref(method, functools.partial(next, end)))

    def layer(proceed: Any, /, *args: Any, **kwargs: Any) -> Any:
        return proceed(*args, **kwargs)

    vars(layer)["begin"] = watch
    return layer


def _outermost_call(*args: Any, _mlwatch: Any, **kwargs: Any) -> Any:
    """Call the wrapper, with the original's code swapped in so that nested calls skip it.

    This runs with the globals of the wrapped function, so it may use no global name.
    """
    function, original_code, own_code, stand_in = _mlwatch
    try:
        function.__code__ = original_code
        return stand_in(*args, **kwargs)
    finally:
        function.__code__ = own_code


def _self_effacing(slot: _Slot) -> Any:
    """Return a wrapper that takes on the original's code while it runs, or None if it cannot.

    Putting the original itself back would empty every subclass's method cache at each step.
    """
    original, code = slot.original, _outermost_call.__code__
    if type(original) is not FunctionType:
        return None
    if original.__closure__ or original.__defaults__ or original.__kwdefaults__:
        return None
    function = FunctionType(code, original.__globals__)
    function.__kwdefaults__ = {"_mlwatch": (function, original.__code__, code, slot.stand_in)}
    return functools.update_wrapper(function, original)


class _Slot:
    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.name = owner, name
        self.inherited = name not in vars(owner)
        self.original = self.call = getattr(owner, name)
        self.layers: list[Layer] = []
        self.shortcut = _CLOSED
        self.stand_in = _stand_in(self, self.original)
        self._installed = vars(owner).get(name)  # until `rebuild`

    def rebuild(self) -> None:
        call = self.original
        for layer in filter(_adds_frames, self.layers):
            call = MethodType(layer, call)  # quicker to call than a partial
        self.call = call
        is_alone = len(self.layers) == 1
        self.shortcut = getattr(self.layers[0], "shortcut", _CLOSED) if is_alone else _CLOSED
        # Where the job has wrapped the stand-in in turn, it stays, and only passes calls on.
        present = vars(self.owner).get(self.name)
        if present is not self._installed and present is not self.stand_in:
            return
        if self.layers:
            self._installed = self.stand_in
            if is_alone and hasattr(self.layers[0], "inside") and isinstance(self.owner, type):
                has_one_thread = getattr(self.layers[0], "has_one_thread", False)
                quickest = _self_effacing(self) if has_one_thread else None
                self._installed = quickest or _OutermostOnly(self, self.layers[0].inside)
            elif isinstance(self.owner, type) and any(map(_spares_frames, self.layers)):
                self._installed = _Frameless(self)
            setattr(self.owner, self.name, self._installed)
            return
        if self.inherited:
            delattr(self.owner, self.name)
        else:
            setattr(self.owner, self.name, self.original)
        del _slots[id(self.owner), self.name]


class Patches:
    """The wrappers that one observer or remedy has put on the job's functions."""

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

    def refresh(self) -> None:
        """Reinstall the wrappers. Call this after changing one's attributes, like `shortcut`."""
        with _lock:
            for slot, _ in self._added:
                slot.rebuild()

    def remove(self) -> None:
        with _lock:
            while self._added:
                slot, layer = self._added.pop()
                slot.layers.remove(layer)
                slot.rebuild()


def reset_after_fork() -> None:
    global _lock
    _lock = RLock()
