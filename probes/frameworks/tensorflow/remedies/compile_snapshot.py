"""Shallow copies of places in the job's Python state, which are quick to compare with it."""

from __future__ import annotations

import collections
import itertools
import operator
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ....core.frames import imported

MISSING = object()
_END = (object(),)
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...))
Write = Callable[[tuple[Any, ...]], object]


def plain_form(value: Any) -> Any:
    """Return a comparable form of an immutable scalar or string, or None for any other value.

    Two forms are equal only if their values cannot be told apart.
    """
    kind = type(value)
    if kind in _PLAIN:
        return kind, repr(value) if kind in (float, complex) else value  # 0.0 is not -0.0
    numpy = imported("numpy")
    if issubclass(kind, numpy.generic) and kind is not numpy.void:
        return kind, value.dtype, value.tobytes()
    return None


def is_same(one: Any, other: Any) -> bool:
    if one is other:
        return True
    if type(one) is type(other) is tuple:
        return len(one) == len(other) and all(map(is_same, one, other))
    if type(one) is type(other) is types.MethodType:
        return one.__func__ is other.__func__ and one.__self__ is other.__self__
    form = plain_form(one)
    return form is not None and bool(form == plain_form(other))


def contents_of(state: dict[str, Any]) -> list[tuple[str, Any]]:
    """Return the entries of one of Keras's state dicts, in a form that can be compared.

    Keras makes its lists anew, so they become tuples. None or empty means unset, and is left out.
    """
    entries = ((name, tuple(v) if type(v) is list else v) for name, v in sorted(state.items()))
    return [(name, v) for name, v in entries if v is not None and not is_same(v, ())]


class _Reading:
    """An iterable that, like a dict's view, gives the present values each time it is iterated."""

    def __init__(self, read: Callable[[], Iterable[Any]]) -> None:
        self._read = read

    def __iter__(self) -> Iterator[Any]:
        return iter(self._read())


class _Place:
    def __init__(
        self, path: str, views: list[Iterable[Any]], write: Write | None, labels: list[str]
    ) -> None:
        self.path, self.views, self.write, self.labels = path, views, write, labels
        self.saved = self.read()

    def read(self) -> tuple[Any, ...]:
        return tuple(itertools.chain(*self.views))

    def has_changed(self) -> bool:
        return not is_same(self.saved, self.read())

    def name_of_change(self) -> str:
        changed = zip(self.labels, self.saved, self.read())
        return next((label for label, then, now in changed if not is_same(then, now)), self.path)


class Snapshot:
    """Copies of places in the job's Python state, which can be compared with it and restored.

    The `add_` methods return what is in the place now, except for computed values and arrays.
    """

    def __init__(self) -> None:
        self._places: list[_Place] = []
        self._computed: list[_Place] = []  # their values are new objects at each reading
        self._views: list[Iterable[Any]] = []
        self._saved: list[Any] = []

    def __len__(self) -> int:
        return len(self._saved)

    def _add(
        self, path: str, views: list[Any], write: Write | None, labels: Iterable[str] = ()
    ) -> tuple[Any, ...]:
        place = _Place(path, views, write, list(labels))
        self._places.append(place)
        self._views += [*views, _END]
        self._saved += [*place.saved, *_END]
        return place.saved

    def add_reading(
        self, path: str, read: Callable[[], Iterable[Any]], write: Write | None = None
    ) -> tuple[Any, ...]:
        return self._add(path, [_Reading(read)], write)

    def add_computed(
        self, path: str, read: Callable[[], Iterable[Any]], write: Write | None = None
    ) -> None:
        self._computed.append(_Place(path, [_Reading(read)], write, []))

    def add_dict(self, path: str, items: Any, *, attributes: bool = False) -> list[tuple[Any, Any]]:
        # The base class's methods, since a subclass's would be the job's code.
        is_ordered = issubclass(type(items), collections.OrderedDict)
        base: Any = collections.OrderedDict if is_ordered else dict

        def pairs(saved: tuple[Any, ...]) -> list[tuple[Any, Any]]:
            return list(zip(saved[len(saved) // 2 :], saved))

        def write(saved: tuple[Any, ...]) -> None:
            base.clear(items)
            for key, value in pairs(saved):
                base.__setitem__(items, key, value)

        labels = [f"{path}.{name}" for name in list(items)] if attributes else []
        return pairs(self._add(path, [base.values(items), base.keys(items)], write, labels))

    def add_keys(self, path: str, entries: Any) -> tuple[Any, ...]:
        return self._add(path, [entries.keys()], None)

    def add_collection(self, path: str, items: Any, base: Any) -> tuple[Any, ...]:
        """Add a collection, and return its items. `base` is its type: list, set or deque."""

        def write(saved: tuple[Any, ...]) -> None:
            base.clear(items)
            (set.update if base is set else base.extend)(items, saved)

        view = items if type(items) is base else _Reading(lambda: base.__iter__(items))
        return self._add(path, [view], write)

    def add_names(self, prefix: str, space: Any, names: list[str]) -> list[tuple[str, Any]]:
        """Add these entries of a namespace or class, present or not. Return the present ones."""
        is_class = issubclass(type(space), type)
        get = (vars(space) if is_class else space).get
        missing = itertools.repeat(MISSING)

        def write(saved: tuple[Any, ...]) -> None:
            for name, value in zip(names, saved):
                if value is get(name, MISSING):
                    continue
                if value is MISSING:
                    (type.__delattr__ if is_class else dict.__delitem__)(space, name)
                else:
                    (type.__setattr__ if is_class else dict.__setitem__)(space, name, value)

        view = _Reading(lambda: map(get, names, missing))
        saved = self._add(prefix, [view], write, (prefix + name for name in names))
        return [(name, value) for name, value in zip(names, saved) if value is not MISSING]

    def add_array(self, path: str, array: Any) -> None:
        numpy = imported("numpy")

        def write(saved: tuple[Any, ...]) -> None:
            array[...] = numpy.frombuffer(saved[2], array.dtype).reshape(saved[0])

        self.add_computed(path, lambda: (array.shape, array.dtype.str, array.tobytes()), write)

    def _changed(self) -> list[_Place]:
        # One pass in C finds, nearly always, the very objects that were there before.
        if all(map(operator.is_, itertools.chain.from_iterable(self._views), self._saved)):
            return [place for place in self._computed if place.has_changed()]
        return [place for place in (*self._places, *self._computed) if place.has_changed()]

    def change(self) -> str | None:
        """Return the name of something that has changed since it was added, or None."""
        changed = self._changed()
        return changed[0].name_of_change() if changed else None

    def restore(self) -> None:
        for place in self._changed():
            if place.write:
                place.write(place.saved)
