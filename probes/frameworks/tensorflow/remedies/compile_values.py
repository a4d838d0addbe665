"""Take a step's arguments or its result apart, and put them together around other tensors."""

from __future__ import annotations

import collections
from typing import Any

from ....core.frames import imported
from .compile_code import Unfit
from .compile_snapshot import is_same, plain_form

_DICTS = (dict, collections.OrderedDict)


class Values:
    """A step's arguments or result, split into tensors and arrays (`data`) and other `objects`.

    Two have the same `key` if they differ only in their data's contents, and in which objects they
    hold.
    """

    def __init__(self, whole: Any) -> None:
        self._tensor, self._array = imported("tensorflow").Tensor, imported("numpy").ndarray
        self.data: list[Any] = []  # tensors and arrays, each once
        self.objects: list[Any] = []
        self.containers: list[Any] = []
        self._numbers: dict[int, int] = {}
        self.whole = whole
        self.key = self._split(whole)

    def _is_data(self, value: Any) -> bool:
        if type(value) is self._array:
            return value.dtype.kind in "biufc" and value.dtype.isnative
        return issubclass(type(value), self._tensor)

    def _parts(self, value: Any) -> dict[Any, Any] | None:
        kind = type(value)
        if kind in (list, tuple) or (kind.__base__ is tuple and "_fields" in vars(kind)):
            return dict(enumerate(value))
        if kind in _DICTS and all(map(plain_form, value)):
            return dict(value)
        # A dataclass of nothing but tensors and numbers is a batch. Any other has an identity.
        if "__dataclass_fields__" in vars(kind) and "__slots__" not in vars(kind):
            fields = vars(value)
            is_batch = all(self._is_data(x) or plain_form(x) for x in fields.values())
            if is_batch and kind.__base__ is object and any(map(self._is_data, fields.values())):
                return dict(fields)
        return None

    def _split(self, value: Any) -> Any:
        if self._is_data(value):
            return self._split_data(value)
        form = plain_form(value)
        if form:
            return form
        kind, parts = type(value), self._parts(value)
        if parts is None:
            self.objects.append(value)
            return None
        self.containers.append(value)
        if kind not in (list, tuple, *_DICTS):
            self.objects.append(kind)
        return kind, tuple((plain_form(key), self._split(item)) for key, item in parts.items())

    def _split_data(self, value: Any) -> Any:
        if getattr(value, "_keras_mask", None) is not None:
            raise Unfit("it takes or returns a tensor with a Keras mask, which a graph would drop")
        number = self._numbers.setdefault(id(value), len(self.data))
        if number == len(self.data):
            self.data.append(value)
        return type(value), number, str(value.shape), value.dtype.name

    def around(self, data: list[Any]) -> Any:
        """Return a copy of the whole value, with `data` in the places of its tensors and arrays."""
        return self._merge(self.whole, data)

    def _merge(self, value: Any, data: list[Any]) -> Any:
        if self._is_data(value):
            return data[self._numbers[id(value)]]
        kind, parts = type(value), self._parts(value)
        if parts is None:
            return value
        merged = {key: self._merge(item, data) for key, item in parts.items()}
        if kind in _DICTS:
            return kind(merged)
        if kind is list:
            return list(merged.values())
        if issubclass(kind, tuple):
            return tuple.__new__(kind, merged.values())
        batch = object.__new__(kind)
        vars(batch).update(merged)
        return batch

    def has_changed(self) -> bool:
        now = Values(self.whole)
        ours, theirs = (*self.data, *self.objects), (*now.data, *now.objects)
        return now.key != self.key or not is_same(ours, theirs)
